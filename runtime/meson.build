sources += files(
  'arena.c',
  'cache.c',
  'cpu.c',
  'device.c',
  'device_name.c',
  'error.c',
  'files.c',
  'gpu.c',
  'gpu_tensor.c',
  'npy.c',
  'pool.c',
  'sort.c',
  'tensor.c',
  'tensor_text.c',
  'text.c',
)

# The GPU drivers need only headers: their libraries are opened at run time.
cuda_places = ['/usr/local/cuda/include', '/opt/cuda/include', '/usr/include']
nvcc = find_program('nvcc', required: false)
if nvcc.found()
  cuda_places = [fs.parent(fs.parent(nvcc.full_path())) / 'include'] + cuda_places
endif
cuda_headers = []
foreach place : cuda_places
  if cuda_headers.length() == 0 and fs.exists(place / 'cuda.h') and fs.exists(place / 'nvrtc.h')
    cuda_headers = place == '/usr/include' ? ['-DBERTH_WITH_CUDA'] : ['-DBERTH_WITH_CUDA', '-isystem' + place]
  endif
endforeach
with_cuda = get_option('cuda').require(cuda_headers.length() > 0, error_message: 'cuda.h and nvrtc.h were not found').allowed()
if with_cuda
  sources += files('cuda.c', 'nvrtc.c')
  drivers += declare_dependency(compile_args: cuda_headers)
endif

with_opencl = cc.has_header('CL/cl.h', args: '-DCL_TARGET_OPENCL_VERSION=120', required: get_option('opencl'))
if with_opencl
  sources += files('opencl.c')
  drivers += declare_dependency(compile_args: '-DBERTH_WITH_OPENCL')
endif
with_dlpack = cc.has_header('dlpack/dlpack.h', required: get_option('dlpack'))
if with_dlpack
  drivers += declare_dependency(compile_args: '-DBERTH_WITH_DLPACK')
endif
summary({'CUDA': with_cuda, 'OpenCL': with_opencl, 'DLPack': with_dlpack}, section: 'Features', bool_yn: true)
