/* Prints the bytes a second at which some threads read one buffer again and again, by the fastest
 * of several ways. read_rate.py builds it, and passes the size of the buffer and the count of
 * threads. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

enum { ROUNDS = 31, HUGE_PAGE = 2 << 20, MOST_THREADS = 256 };

typedef uint64_t Line __attribute__((vector_size(64)));

/* A thread reads its share as so many streams, and fetches so many lines ahead of each. */
static const struct {
  size_t streams, ahead;
} ways[] = {{1, 0}, {1, 32}, {1, 128}, {4, 0}, {4, 16}};
enum { WAYS = sizeof ways / sizeof *ways };

static Line *buffer;
static size_t share;
static pthread_barrier_t barrier;
static double seconds[WAYS][ROUNDS];
static volatile uint64_t sink;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec * 1e-9;
}

static void read_lines(const Line *lines, size_t streams, size_t ahead) {
  size_t length = share / streams;
  Line all = {0};
  for (size_t i = 0; i < length; ++i) {
    for (const Line *line = lines + i; line < lines + streams * length; line += length) {
      if (ahead)
        __builtin_prefetch(line + ahead);
      all ^= *line;
    }
  }
  for (int word = 0; word < 8; ++word)
    sink = all[word];
}

static void *work(void *number) {
  for (int way = 0; way < WAYS; ++way) {
    for (int round = 0; round < ROUNDS; ++round) {
      pthread_barrier_wait(&barrier);
      double start = now();
      read_lines(buffer + (size_t)number * share, ways[way].streams, ways[way].ahead);
      pthread_barrier_wait(&barrier);
      if (!number)
        seconds[way][round] = now() - start;
    }
  }
  return NULL;
}

static int compare(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int count, char **arguments) {
  size_t bytes = count == 3 ? strtoull(arguments[1], NULL, 10) : 0;
  size_t threads = count == 3 ? strtoull(arguments[2], NULL, 10) : 0;
  if (bytes == 0 || threads == 0 || threads > MOST_THREADS ||
      posix_memalign((void **)&buffer, HUGE_PAGE, bytes) != 0) {
    fprintf(stderr, "usage: read_rate BYTES THREADS\n");
    return 1;
  }
  madvise(buffer, bytes, MADV_HUGEPAGE);
  memset(buffer, 1, bytes);
  share = bytes / sizeof(Line) / threads;

  pthread_t helpers[MOST_THREADS];
  pthread_barrier_init(&barrier, NULL, threads);
  for (size_t number = 1; number < threads; ++number)
    if (pthread_create(&helpers[number], NULL, work, (void *)number) != 0)
      return 1;
  work(NULL);
  for (size_t number = 1; number < threads; ++number)
    pthread_join(helpers[number], NULL);

  double best = 0;
  for (int way = 0; way < WAYS; ++way) {
    qsort(seconds[way], ROUNDS, sizeof(double), compare);
    if (bytes / seconds[way][ROUNDS / 2] > best)
      best = bytes / seconds[way][ROUNDS / 2];
  }
  printf("%.0f\n", best);
  return 0;
}
