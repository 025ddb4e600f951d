/* Times MiniLM as an artifact and under the JIT, in turns, and then a tiny artifact's call.
 * artifact.py builds it, and passes the model's path. */
#include "minilm.h"
#include "tiny.h"

#include <fusec/fusec.h>

#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { ROUNDS = 21, MOST_TOKENS = 1024, TINY_CALLS = 20000 };

static fusec_program *jit;
static minilm_program *artifact;
static tiny_program *tiny;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec * 1e-9;
}

static void check(fusec_status status) {
  if (status == FUSEC_OK)
    return;
  fprintf(stderr, "%s%s%s\n", fusec_last_error(), minilm_last_error(), tiny_last_error());
  exit(1);
}

static int ascending(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *samples) {
  qsort(samples, ROUNDS, sizeof(double), ascending);
  return samples[ROUNDS / 2];
}

/* The second of two calls, after the other runtime's threads have stopped spinning. */
static double timeCall(int ahead, const DLTensor *inputs) {
  usleep(1000);
  double start = 0;
  for (int call = 0; call < 2; ++call) {
    start = now();
    DLManagedTensor *output = NULL;
    check(ahead ? minilm_run(artifact, inputs, 3, &output, 1)
                : fusec_run(jit, inputs, 3, &output, 1));
    output->deleter(output);
  }
  return now() - start;
}

static void compare(int batch, int length) {
  static int64_t ids[MOST_TOKENS], mask[MOST_TOKENS], types[MOST_TOKENS];
  for (int i = 0; i < MOST_TOKENS; ++i) {
    ids[i] = rand() % 30000;
    mask[i] = 1;
  }
  int64_t shape[] = {batch, length};
  DLTensor inputs[] = {{ids, {kDLCPU, 0}, 2, {kDLInt, 64, 1}, shape, NULL, 0},
                       {mask, {kDLCPU, 0}, 2, {kDLInt, 64, 1}, shape, NULL, 0},
                       {types, {kDLCPU, 0}, 2, {kDLInt, 64, 1}, shape, NULL, 0}};
  double samples[2][ROUNDS];
  for (int round = 0; round < ROUNDS; ++round)
    for (int ahead = 0; ahead < 2; ++ahead)
      samples[ahead][round] = timeCall(ahead, inputs);
  double compiled = median(samples[0]);
  double ahead = median(samples[1]);
  printf("| C | %d x %d | %.2f | %.2f | %.2f |\n", batch, length, compiled * 1e3, ahead * 1e3,
         ahead / compiled);
}

static double timeTinyCall(void) {
  float values[4] = {1, 2, 3, 4};
  int64_t shape[] = {1, 4};
  DLTensor input = {values, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape, NULL, 0};
  double samples[ROUNDS];
  for (int round = 0; round < ROUNDS; ++round) {
    double start = now();
    for (int call = 0; call < TINY_CALLS; ++call) {
      DLManagedTensor *output = NULL;
      check(tiny_run(tiny, &input, 1, &output, 1));
      output->deleter(output);
    }
    samples[round] = (now() - start) / TINY_CALLS;
  }
  return median(samples);
}

int main(int argc, char **argv) {
  double start = now();
  check(minilm_load(NULL, &artifact));
  double loading = now() - start;
  check(fusec_compile_file(argv[argc - 1], NULL, &jit));
  check(tiny_load(NULL, &tiny));
  compare(1, 7);
  compare(3, 33);
  compare(8, 128);
  printf("\nminilm_load: %.0f ms\n", loading * 1e3);
  printf("A softmax of 4 floats, with its output freed: %.0f ns\n", timeTinyCall() * 1e9);
  return 0;
}
