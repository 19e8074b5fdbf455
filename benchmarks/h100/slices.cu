// Which lines of a buffer share an L2 slice, and which are in the far partition?
// Prints one line of an atomic's round trip from one SM, in cycles, for each of FAR_LINES lines. Then, for each pair
// of the first LINES lines, the nanoseconds that atomics on both take: a pair in one slice takes longer.
#include <cstdio>

constexpr int LINES = 384, FAR_LINES = 4096, WORDS = 32;

__global__ void round_trip(unsigned *data, long long *cycles) {
  for (int line = 0; line < FAR_LINES; line++) {
    unsigned zero = atomicAdd(data + line * WORDS, 0);
    long long start = clock64() + zero;
    for (int n = 0; n < 8; n++) zero = atomicAdd(data + line * WORDS + zero, 0);
    if (zero == 0) cycles[line] = (clock64() - start) / 8;
  }
}

__global__ void contend(float *data, int first, int second) {
  float *word = data + (threadIdx.x / 32 % 2 ? first : second) * WORDS + threadIdx.x % 32;
  for (int n = 0; n < 8; n++) atomicAdd(word, 1.f);
}

int main() {
  unsigned *data;
  long long *on_device;
  static long long cycles[FAR_LINES];
  cudaMalloc(&data, 1 << 30);
  cudaMemset(data, 0, 1 << 30);
  cudaMalloc(&on_device, sizeof cycles);
  round_trip<<<1, 1>>>(data, on_device);
  cudaMemcpy(cycles, on_device, sizeof cycles, cudaMemcpyDeviceToHost);
  for (long long trip : cycles) printf("%lld ", trip);
  cudaEvent_t marks[LINES + 1];
  for (auto &mark : marks) cudaEventCreate(&mark);
  for (int first = 0; first < LINES; first++) {
    cudaEventRecord(marks[0]);
    for (int second = 0; second <= first; second++) {
      contend<<<132, 256>>>((float *)data, first, second);
      cudaEventRecord(marks[second + 1]);
    }
    if (cudaDeviceSynchronize()) return 1;
    printf("\n");
    for (int second = 0; second <= first; second++) {
      float ms;
      cudaEventElapsedTime(&ms, marks[second], marks[second + 1]);
      printf("%.0f ", ms * 1e6);
    }
  }
}
