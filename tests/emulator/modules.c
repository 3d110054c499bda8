/* The two kinds of module. Both are ELF files: a cubin from NVIDIA's NVRTC, or a shared object from ours. */
#include "tests/emulator/kernel.h"

#include <dlfcn.h>
#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct Module {
  void *library; /* NULL for a cubin */
  _Alignas(Elf64_Ehdr) char cubin[];
};

/* A linker writes the table of sections last. */
static size_t image_size(const Elf64_Ehdr *header) { return header->e_shoff + header->e_shnum * sizeof(Elf64_Shdr); }

static void *open_library(const void *image) {
  char path[] = P_tmpdir "/berth-module-XXXXXX";
  int file = mkstemp(path);
  size_t size = image_size(image);
  REQUIRE(file >= 0 && write(file, image, size) == (ssize_t)size);
  close(file);

  void *library = dlopen(path, RTLD_NOW);
  unlink(path);
  if (!library) broken_rule(__func__, dlerror());
  return library;
}

Module *module_open(const void *image, unsigned architecture) {
  const Elf64_Ehdr *header = image;
  REQUIRE(!memcmp(header->e_ident, ELFMAG, SELFMAG));
  bool is_cubin = header->e_machine == EM_CUDA;

  Module *module = calloc(1, sizeof *module + (is_cubin ? image_size(header) : 0));
  REQUIRE(module);
  if (!is_cubin) {
    module->library = open_library(image);
    return module;
  }

  /* Toolkits differ in which byte of the flags holds the architecture. */
  REQUIRE((header->e_flags & 255) == architecture || (header->e_flags >> 8 & 255) == architecture);
  memcpy(module->cubin, image, image_size(header));
  return module;
}

void module_close(Module *module) {
  if (module->library) dlclose(module->library);
  free(module);
}

static int two_bytes(const unsigned char *at) { return at[0] | at[1] << 8; }

/* A kernel's .nv.info section is a list of attributes, each with a format, a tag, and two bytes that in format 4 give
 * the length of a payload. */
static void read_attributes(EmulatedKernel *kernel, const unsigned char *at, size_t size) {
  enum { WITH_PAYLOAD = 4, LAUNCH_BOUNDS = 0x05, PARAMETER = 0x17 };
  for (const unsigned char *end = at + size; at < end; at += 4 + (at[0] == WITH_PAYLOAD ? two_bytes(at + 2) : 0)) {
    if (at[1] == LAUNCH_BOUNDS) kernel->threads = two_bytes(at + 4);
    if (at[1] != PARAMETER) continue;

    int position = two_bytes(at + 8);
    REQUIRE(position < MOST_PARAMETERS);
    kernel->parameter_sizes[position] = (unsigned char)(two_bytes(at + 14) >> 2);
    kernel->parameter_count++;
  }
}

/* A cubin does not say which parameters are pointers, but the first of Berth's always is. */
static EmulatedKernel cubin_kernel(const char *image, const char *name) {
  static const char PREFIX[] = ".nv.info.";
  const Elf64_Ehdr *header = (const Elf64_Ehdr *)image;
  const Elf64_Shdr *sections = (const Elf64_Shdr *)(image + header->e_shoff);

  EmulatedKernel kernel = {.is_pointer = {true}};
  for (const Elf64_Shdr *section = sections; section < sections + header->e_shnum; section++) {
    const char *title = image + sections[header->e_shstrndx].sh_offset + section->sh_name;
    if (!strncmp(title, PREFIX, strlen(PREFIX)) && !strcmp(title + strlen(PREFIX), name))
      read_attributes(&kernel, (const unsigned char *)image + section->sh_offset, section->sh_size);
  }
  REQUIRE(kernel.parameter_count > 0);
  return kernel;
}

EmulatedKernel module_kernel(const Module *module, const char *name) {
  if (!module->library) return cubin_kernel(module->cubin, name);

  char symbol[64];
  snprintf(symbol, sizeof symbol, "%s_emulated", name);
  const EmulatedKernel *kernel = dlsym(module->library, symbol);
  REQUIRE(kernel);
  return *kernel;
}
