/* Runs a Piper voice from piper.so: piper SEED NOISE PHONEME_ID... > samples.f32
 * Its standard error gets the files that the process has mapped by then. */
#include "piper.h"

#include <stdio.h>
#include <stdlib.h>

enum { MAX_IDS = 1024 };

int main(int argc, char **argv) {
  static int64_t ids[MAX_IDS];
  int64_t count = argc - 3;
  if (count < 1 || count > MAX_IDS)
    return 2;
  for (int64_t i = 0; i < count; ++i)
    ids[i] = atoll(argv[i + 3]);
  float noise = (float)atof(argv[2]);
  float scales[] = {noise, 1, noise};
  int64_t idsShape[] = {1, count}, one = 1, three = 3;
  DLTensor inputs[] = {{ids, {kDLCPU, 0}, 2, {kDLInt, 64, 1}, idsShape, NULL, 0},
                       {&count, {kDLCPU, 0}, 1, {kDLInt, 64, 1}, &one, NULL, 0},
                       {scales, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, &three, NULL, 0}};
  fusec_option options[] = {{"seed", argv[1]}, {NULL, NULL}};

  piper_program *program = NULL;
  DLManagedTensor *sound = NULL;
  if (piper_load(options, &program) != FUSEC_OK ||
      piper_run(program, inputs, 3, &sound, 1) != FUSEC_OK) {
    fprintf(stderr, "%s\n", piper_last_error());
    return 1;
  }
  const DLTensor *samples = &sound->dl_tensor;
  fwrite(samples->data, sizeof(float), (size_t)samples->shape[samples->ndim - 1], stdout);
  sound->deleter(sound);
  piper_destroy(program);

  FILE *maps = fopen("/proc/self/maps", "r");
  if (!maps)
    return 1;
  for (int c = fgetc(maps); c != EOF; c = fgetc(maps))
    fputc(c, stderr);
  return fclose(maps);
}
