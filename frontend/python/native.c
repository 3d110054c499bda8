/* What the Python package cannot do through ctypes, or not quickly enough: tensors on other objects' memory, and a run
 * that Ctrl-C can cancel. Objects of the C API cross as their addresses. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "runtime/berth.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>

static PyObject *make_exception; /* from the address of a berth_error, which it frees */
static berth_context *context;

static PyObject *raise_error(berth_error *error) {
  PyObject *exception = PyObject_CallFunction(make_exception, "N", PyLong_FromVoidPtr(error));
  if (exception) PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
  Py_XDECREF(exception);
  return NULL;
}

/* -- Tensors -- */

/* By dtype, as the module `struct` writes them. bf16 has none. */
static const char *const FORMATS[] = {"f", "d", "i", "l", "?", "B", "b", "H", "h", "I", "L", "e"};
static const Py_ssize_t SIZES[] = {4, 8, 4, 8, 1, 1, 1, 2, 2, 4, 8, 2};
enum { FORMAT_COUNT = sizeof FORMATS / sizeof *FORMATS };

typedef struct {
  PyObject ob_base;
  berth_tensor *tensor;
  Py_ssize_t dims[BERTH_MAX_RANK], strides[BERTH_MAX_RANK];
} Tensor;

static PyTypeObject tensor_type;

/* It takes over the reference. */
static PyObject *tensor_holding(berth_tensor *tensor) {
  Tensor *self = PyObject_New(Tensor, &tensor_type);
  if (self)
    self->tensor = tensor;
  else
    berth_tensor_release(tensor);
  return (PyObject *)self;
}

static void free_tensor(PyObject *self) {
  berth_tensor_release(((Tensor *)self)->tensor);
  PyObject_Free(self);
}

static int offer_buffer(PyObject *object, Py_buffer *view, int flags) {
  Tensor *self = (Tensor *)object;
  int dtype = berth_tensor_dtype(self->tensor), rank = berth_tensor_rank(self->tensor);
  if (dtype >= FORMAT_COUNT || !berth_tensor_data(self->tensor)) {
    PyErr_SetString(PyExc_BufferError, "the tensor is bf16, or is on a GPU");
    return -1;
  }
  if (PyBuffer_FillInfo(view, object, berth_tensor_data(self->tensor), (Py_ssize_t)berth_tensor_bytes(self->tensor), 0,
                        flags))
    return -1;

  Py_ssize_t stride = SIZES[dtype];
  for (int axis = rank - 1; axis >= 0; axis--) {
    self->dims[axis] = berth_tensor_dims(self->tensor)[axis];
    self->strides[axis] = stride;
    stride *= self->dims[axis];
  }

  view->format = (char *)FORMATS[dtype];
  view->itemsize = SIZES[dtype];
  view->ndim = rank;
  view->shape = rank ? self->dims : NULL;
  view->strides = rank ? self->strides : NULL;
  return 0;
}

/* The dtype's number, and then the sizes. */
static PyObject *get_type(PyObject *self, void *unused) {
  (void)unused;
  const berth_tensor *tensor = ((Tensor *)self)->tensor;
  PyObject *type = PyTuple_New(1 + berth_tensor_rank(tensor));
  for (int i = 0; type && i <= berth_tensor_rank(tensor); i++) {
    PyObject *number = PyLong_FromLongLong(i ? berth_tensor_dims(tensor)[i - 1] : (int64_t)berth_tensor_dtype(tensor));
    if (number)
      PyTuple_SET_ITEM(type, i, number);
    else
      Py_CLEAR(type);
  }
  return type;
}

static PyObject *get_address(PyObject *self, void *unused) {
  (void)unused;
  return PyLong_FromVoidPtr(((Tensor *)self)->tensor);
}

static PyTypeObject tensor_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "berth._native.Tensor",
    .tp_basicsize = sizeof(Tensor),
    .tp_dealloc = free_tensor,
    .tp_as_buffer = &(PyBufferProcs){.bf_getbuffer = offer_buffer},
    .tp_getset = (PyGetSetDef[]){{.name = "type", .get = get_type}, {.name = "address", .get = get_address}, {0}},
};

/* The last reference may go in any thread. */
static void release_view(void *view) {
  PyGILState_STATE state = PyGILState_Ensure();
  PyBuffer_Release(view);
  PyMem_Free(view);
  PyGILState_Release(state);
}

static int dtype_of_view(const Py_buffer *view) {
  const char *format = !strcmp(view->format, "q") ? "l" : !strcmp(view->format, "Q") ? "L" : view->format;
  for (int dtype = 0; dtype < FORMAT_COUNT; dtype++)
    if (!strcmp(format, FORMATS[dtype]) && view->itemsize == SIZES[dtype]) return dtype;
  return -1;
}

/* None unless the memory is dense, aligned, and of a dtype that Berth has. */
static PyObject *from_buffer(PyObject *module, PyObject *array) {
  (void)module;
  Py_buffer *view = PyMem_Malloc(sizeof *view);
  if (!view) return PyErr_NoMemory();
  if (PyObject_GetBuffer(array, view, PyBUF_RECORDS_RO)) {
    PyMem_Free(view);
    PyErr_Clear();
    Py_RETURN_NONE;
  }

  int dtype = dtype_of_view(view);
  if (dtype < 0 || !PyBuffer_IsContiguous(view, 'C') || (uintptr_t)view->buf % (uintptr_t)view->itemsize) {
    release_view(view);
    Py_RETURN_NONE;
  }

  berth_tensor *tensor = NULL;
  berth_error *error = berth_tensor_wrap(dtype, view->ndim, (const int64_t *)view->shape, view->buf, (size_t)view->len,
                                         release_view, view, &tensor);
  if (error) release_view(view);
  return error ? raise_error(error) : tensor_holding(tensor);
}

/* A capsule that has been renamed no longer calls the deleter. */
static PyObject *from_dlpack(PyObject *module, PyObject *capsule) {
  (void)module;
  struct DLManagedTensor *managed = PyCapsule_GetPointer(capsule, "dltensor");
  if (!managed) return NULL;

  berth_tensor *tensor = NULL;
  berth_error *error = berth_tensor_from_dlpack(context, managed, &tensor);
  if (error) return raise_error(error);
  PyCapsule_SetName(capsule, "used_dltensor");
  return tensor_holding(tensor);
}

/* NumPy has no bf16, so that becomes f32. */
static PyObject *result_from(berth_tensor *borrowed) {
  if (berth_tensor_dtype(borrowed) != BERTH_BF16) return tensor_holding(berth_tensor_retain(borrowed));

  berth_tensor *wide = NULL;
  berth_error *error = berth_tensor_convert(borrowed, BERTH_F32, &wide);
  return error ? raise_error(error) : tensor_holding(wide);
}

static PyObject *from_address(PyObject *module, PyObject *address) {
  (void)module;
  berth_tensor *owned = PyLong_AsVoidPtr(address);
  PyObject *result = owned ? result_from(owned) : NULL;
  berth_tensor_release(owned);
  return result;
}

/* -- Ctrl-C. Python's own handler only sets a flag, so this one goes before it. -- */

static unsigned long main_thread;
static berth_session *_Atomic cancellable;
static atomic_bool was_interrupted;
static struct sigaction pythons_action;

static void on_interrupt(int number, siginfo_t *details, void *machine) {
  berth_session *session = atomic_load(&cancellable);
  atomic_store(&was_interrupted, true);
  if (session) berth_cancel(session);

  if (pythons_action.sa_flags & SA_SIGINFO)
    pythons_action.sa_sigaction(number, details, machine);
  else
    pythons_action.sa_handler(number);
}

/* It stays in place afterwards, which spares a system call. A notebook puts its own back before each cell. */
static void catch_interrupts(void) {
  struct sigaction current;
  sigaction(SIGINT, NULL, &current);
  if (current.sa_sigaction == on_interrupt || current.sa_handler == SIG_IGN || current.sa_handler == SIG_DFL) return;

  pythons_action = current;
  current.sa_sigaction = on_interrupt;
  current.sa_flags |= SA_SIGINFO;
  sigaction(SIGINT, &current, NULL);
}

static berth_error *run_without_lock(berth_session *session) {
  bool is_main = PyThread_get_thread_ident() == main_thread;
  if (is_main) {
    catch_interrupts();
    atomic_store(&was_interrupted, false);
    atomic_store(&cancellable, session);
  }

  PyThreadState *state = PyEval_SaveThread();
  berth_error *error = berth_run(session);
  if (is_main) atomic_store(&cancellable, NULL);
  PyEval_RestoreThread(state);

  /* A signal that came too late for the last run is not meant for this one. */
  if (berth_error_code(error) != BERTH_ERROR_CANCELLED || (is_main && atomic_load(&was_interrupted))) return error;
  berth_error_free(error);
  return run_without_lock(session);
}

/* -- Running -- */

static PyObject *results_of(berth_session *session) {
  PyObject *results = PyList_New(0);
  for (int i = 0; results && berth_result_name(session, i); i++) {
    berth_tensor *tensor = NULL;
    berth_error *error = berth_fetch(session, berth_result_name(session, i), &tensor);
    PyObject *result = error ? raise_error(error) : result_from(tensor);
    if (!result || PyList_Append(results, result)) Py_CLEAR(results);
    Py_XDECREF(result);
  }
  return results;
}

static PyObject *run(PyObject *module, PyObject *arguments) {
  (void)module;
  unsigned long long address;
  PyObject *names, *tensors;
  if (!PyArg_ParseTuple(arguments, "KO!O!", &address, &PyList_Type, &names, &PyList_Type, &tensors)) return NULL;

  berth_session *session = PyLong_AsVoidPtr(PyTuple_GET_ITEM(arguments, 0));
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(names); i++) {
    const char *name = PyBytes_AsString(PyList_GET_ITEM(names, i));
    PyObject *tensor = name ? PyList_GetItem(tensors, i) : NULL;
    if (!tensor || Py_TYPE(tensor) != &tensor_type)
      return PyErr_Format(PyExc_TypeError, "run takes a name and a Tensor for each input");

    berth_error *error = berth_feed(session, name, ((Tensor *)tensor)->tensor);
    if (error) return raise_error(error);
  }

  berth_error *error = run_without_lock(session);
  if (!error) return results_of(session);
  if (!PyErr_CheckSignals()) return raise_error(error);
  berth_error_free(error);
  return NULL;
}

static PyObject *start(PyObject *module, PyObject *arguments) {
  (void)module;
  if (!PyArg_ParseTuple(arguments, "Ok", &make_exception, &main_thread)) return NULL;
  Py_INCREF(make_exception);

  berth_error *error = context ? NULL : berth_context_new(&context);
  return error ? raise_error(error) : PyLong_FromVoidPtr(context);
}

/* _native.pyi describes these. */
static PyMethodDef functions[] = {
    {"start", start, METH_VARARGS, NULL},       {"from_buffer", from_buffer, METH_O, NULL},
    {"from_dlpack", from_dlpack, METH_O, NULL}, {"from_address", from_address, METH_O, NULL},
    {"run", run, METH_VARARGS, NULL},           {0}};

PyMODINIT_FUNC PyInit__native(void) {
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "berth._native", .m_size = -1,
                                   .m_methods = functions};
  PyObject *module = PyType_Ready(&tensor_type) ? NULL : PyModule_Create(&definition);
  if (module && PyModule_AddType(module, &tensor_type)) Py_CLEAR(module);
  return module;
}
