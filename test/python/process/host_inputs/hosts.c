/* Hosts that Python cannot be. Usage: hosts NAME. Each ends with status 0, or hangs or crashes. */
#define _DEFAULT_SOURCE
#include <fusec/fusec.h>

#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { kLong = 1 << 18 };

static const char kNegate[] = "!t = tensor<?xf32>\n"
                              "func.func @main(%x: !t) -> (!t, tensor<f32>) {\n"
                              "  %y = arith.negf %x : !t\n"
                              "  %z = fuse.reduce max %x [0] : !t -> tensor<f32>\n"
                              "  return %y, %z : !t, tensor<f32>\n"
                              "}";
static float values[kLong] = {1};
static fusec_program *shared;

static void require(int holds) {
  if (!holds) {
    fprintf(stderr, "failed: %s\n", fusec_last_error());
    _exit(1);
  }
}

static fusec_program *compile(const char *threads) {
  const fusec_option options[] = {{"threads", threads}, {"cache", "false"}, {NULL, NULL}};
  fusec_program *program = NULL;
  require(fusec_compile_memory(kNegate, strlen(kNegate), NULL, options, &program) == FUSEC_OK);
  return program;
}

static void call(const fusec_program *program, int64_t size) {
  DLTensor input = {values, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, &size, NULL, 0};
  DLManagedTensor *outputs[2];
  require(fusec_run(program, &input, 1, outputs, 2) == FUSEC_OK);
  require(*(float *)outputs[0]->dl_tensor.data == -1);
  outputs[0]->deleter(outputs[0]);
  outputs[1]->deleter(outputs[1]);
}

static void callAndMisuse(void) {
  call(shared, 4);
  require(fusec_run(NULL, NULL, 0, NULL, 0) == FUSEC_BAD_ARGUMENT);
  require(strstr(fusec_last_error(), "must not be null") != NULL);
}

static void atThreadsEnd(void *unused) {
  (void)unused;
  callAndMisuse();
}

static void *callToTheEnd(void *unused) {
  pthread_key_t key = 0;
  callAndMisuse();
  pthread_key_create(&key, atThreadsEnd);
  pthread_setspecific(key, values);
  return unused;
}

static void lastCalls(void) {
  pthread_t thread = 0;
  atexit(callAndMisuse);
  callAndMisuse();
  pthread_create(&thread, NULL, callToTheEnd, NULL);
  pthread_join(thread, NULL);
}

static void forkAndWait(void) {
  int status = 1;
  pid_t child = fork();
  if (child == 0)
    _exit(0);
  require(waitpid(child, &status, 0) == child && status == 0);
}

static void forkOnSignal(int number) {
  (void)number;
  forkAndWait(); /* NOLINT(bugprone-signal-handler): fork and waitpid are safe. */
}

/* It is asked in the midst of a compile. */
static int raiseSignal(void *unused) {
  (void)unused;
  return raise(SIGUSR1);
}

static void forkInHandler(void) {
  signal(SIGUSR1, forkOnSignal);
  fusec_set_interrupt(raiseSignal, NULL);
  call(compile("1"), 4);
}

static sem_t forkerMayStart;

static void *forkWhenTold(void *unused) {
  sem_wait(&forkerMayStart);
  forkAndWait();
  return unused;
}

static void *serveRequest(void *unused) {
  call(compile("1"), kLong);
  return unused;
}

/* Like a pool whose thread must first finish another request, while a fork is waiting. */
static void busyPool(void *context, unsigned count, void (*work)(void *, unsigned), void *job) {
  pthread_t thread = 0;
  (void)context;
  sem_post(&forkerMayStart);
  usleep(50000);
  pthread_create(&thread, NULL, serveRequest, NULL);
  pthread_join(thread, NULL);
  for (unsigned index = 0; index < count; ++index)
    work(job, index);
}

static void forkBesideLentThreads(void) {
  pthread_t forker = 0;
  fusec_program *program = compile("2");
  sem_init(&forkerMayStart, 0, 0);
  pthread_create(&forker, NULL, forkWhenTold, NULL);
  fusec_set_parallel_for(program, busyPool, NULL);
  call(program, kLong);
  pthread_join(forker, NULL);
}

int main(int argc, char **argv) {
  require(argc == 2);
  shared = compile("1");
  if (strcmp(argv[1], "last-calls") == 0)
    lastCalls();
  else if (strcmp(argv[1], "fork-in-handler") == 0)
    forkInHandler();
  else if (strcmp(argv[1], "fork-beside-lent-threads") == 0)
    forkBesideLentThreads();
  else
    return 2;
  return 0;
}
