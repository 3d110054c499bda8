// Prints the seconds that NVIDIA's own libraries take for one job on random floats, in strict fp32.
//
// usage: nvidia JOB SIZE...
#include <cub/cub.cuh>
#include <cublas_v2.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

static void check(int status, const char *what) {
  if (!status) return;
  fprintf(stderr, "nvidia: %s failed with status %d\n", what, status);
  exit(1);
}

template <class T> static T *on_card(const std::vector<T> &elements) {
  T *copy;
  check(cudaMalloc(&copy, elements.size() * sizeof(T)), "cudaMalloc");
  check(cudaMemcpy(copy, elements.data(), elements.size() * sizeof(T), cudaMemcpyHostToDevice), "cudaMemcpy");
  return copy;
}

static float *random_floats(long count) {
  std::vector<float> elements(count);
  for (float &element : elements) element = (float)drand48();
  return on_card(elements);
}

// 0, step, 2 * step, ...
static long *multiples(long count, long step) {
  std::vector<long> elements(count);
  for (long i = 0; i < count; i++) elements[i] = i * step;
  return on_card(elements);
}

template <class Call> static void print_seconds(Call call) {
  const int repeats = 30;
  cudaEvent_t start, end;
  check(cudaEventCreate(&start), "cudaEventCreate");
  check(cudaEventCreate(&end), "cudaEventCreate");
  check(call(), "the first call");

  cudaEventRecord(start);
  for (int i = 0; i < repeats; i++) check(call(), "a call");
  cudaEventRecord(end);
  check(cudaEventSynchronize(end), "the calls");

  float milliseconds;
  check(cudaEventElapsedTime(&milliseconds, start, end), "cudaEventElapsedTime");
  printf("%g\n", milliseconds / 1e3 / repeats);
}

// -- cuBLAS. Its matrices are stored by columns, so it multiplies ours the other way round. --

static const float ONE = 1, ZERO = 0;

// Its default mode does not use TF32.
static cublasHandle_t open_cublas() {
  cublasHandle_t handle;
  check(cublasCreate(&handle), "cublasCreate");
  return handle;
}

static void product(int rows, int columns, int terms, bool second_is_turned) {
  cublasHandle_t handle = open_cublas();
  float *a = random_floats((long)rows * terms), *b = random_floats((long)terms * columns);
  float *c = random_floats((long)rows * columns);
  print_seconds([&] {
    return cublasSgemm(handle, second_is_turned ? CUBLAS_OP_T : CUBLAS_OP_N, CUBLAS_OP_N, columns, rows, terms, &ONE, b,
                       second_is_turned ? terms : columns, a, terms, &ZERO, c, columns);
  });
}

static void products(int count, int n) {
  cublasHandle_t handle = open_cublas();
  long each = (long)n * n;
  float *a = random_floats(count * each), *b = random_floats(count * each), *c = random_floats(count * each);
  print_seconds([&] {
    return cublasSgemmStridedBatched(handle, CUBLAS_OP_N, CUBLAS_OP_N, n, n, n, &ONE, b, n, each, a, n, each, &ZERO, c,
                                     n, each, count);
  });
}

// -- CUB. Called with no room, each of its functions only says how much it needs. --

template <class Call> static void print_seconds_with_room(Call call) {
  size_t bytes = 0;
  void *room;
  check(call(nullptr, bytes), "asking for the room");
  check(cudaMalloc(&room, bytes), "cudaMalloc");
  print_seconds([&] { return call(room, bytes); });
}

static void scan(int count) {
  float *terms = random_floats(count), *totals = random_floats(count);
  print_seconds_with_room(
      [&](void *room, size_t &bytes) { return cub::DeviceScan::InclusiveSum(room, bytes, terms, totals, count); });
}

static void sum_rows(int rows, int length) {
  float *table = random_floats((long)rows * length), *totals = random_floats(rows);
  long *starts = multiples(rows + 1, length);
  print_seconds_with_room([&](void *room, size_t &bytes) {
    return cub::DeviceSegmentedReduce::Sum(room, bytes, table, totals, rows, starts, starts + 1);
  });
}

static void sort(int rows, int length) {
  int count = rows * length;
  float *keys = random_floats(count), *sorted = random_floats(count);
  long *numbers = multiples(count, 1), *order = multiples(count, 0), *starts = multiples(rows + 1, length);
  print_seconds_with_room([&](void *room, size_t &bytes) {
    if (rows == 1) return cub::DeviceRadixSort::SortPairs(room, bytes, keys, sorted, numbers, order, count);
    return cub::DeviceSegmentedSort::StableSortPairs(room, bytes, keys, sorted, numbers, order, count, rows, starts,
                                                     starts + 1);
  });
}

int main(int argc, char **argv) {
  std::string job = argc > 1 ? argv[1] : "";
  std::vector<int> sizes;
  for (int i = 2; i < argc; i++) sizes.push_back(atoi(argv[i]));

  if (job == "pairs" || job == "product")
    product(sizes.at(0), sizes.at(1), sizes.at(2), job == "pairs");
  else if (job == "products")
    products(sizes.at(0), sizes.at(1));
  else if (job == "scan")
    scan(sizes.at(0));
  else if (job == "sum_rows")
    sum_rows(sizes.at(0), sizes.at(1));
  else if (job == "sort")
    sort(1, sizes.at(0));
  else if (job == "sort_rows")
    sort(sizes.at(0), sizes.at(1));
  else
    check(1, "finding the job");
}
