/* Where programs that were built against version 0.1 look for each field, and what each status is.
 */
#include <fusec/fusec.h>

#include <stddef.h>

#define AT(type, field, offset)                                                                    \
  extern char type##_##field[offsetof(type, field) == (offset) ? 1 : -1]
#define IS(status, value) extern char is_##status[(status) == (value) ? 1 : -1]

AT(fusec_option, key, 0);
AT(fusec_option, value, 8);
AT(fusec_port, name, 0);
AT(fusec_port, dtype, 8);
AT(fusec_port, ndim, 12);
AT(fusec_port, shape, 16);
AT(fusec_port, size_names, 24);
AT(fusec_port, updated_input, 32);
AT(fusec_port, tied_input, 36);
AT(fusec_launch, name, 0);
AT(fusec_launch, device, 8);
AT(fusec_launch, ops, 16);
AT(fusec_launch, op_count, 24);
AT(fusec_launch, nodes, 32);
AT(fusec_launch, node_count, 40);
AT(fusec_launch, inputs, 48);
AT(fusec_launch, input_count, 56);
AT(fusec_launch, outputs, 64);
AT(fusec_launch, output_count, 72);
AT(fusec_corruption, kernel, 0);
AT(fusec_corruption, device, 8);
AT(fusec_corruption, differing_bits, 16);
AT(fusec_corruption, message, 24);
AT(fusec_corruption_result, launches, 0);
AT(fusec_corruption_result, checked, 8);
AT(fusec_corruption_result, corrupt, 16);
AT(fusec_corruption_result, corruptions, 24);
AT(fusec_corruption_result, corruption_count, 32);

IS(FUSEC_OK, 0);
IS(FUSEC_BAD_ARGUMENT, 1);
IS(FUSEC_BAD_MODEL, 2);
IS(FUSEC_BAD_INPUT, 3);
IS(FUSEC_WRONG_RESULT, 4);
IS(FUSEC_OUT_OF_MEMORY, 5);
IS(FUSEC_INTERNAL_ERROR, 6);
IS(FUSEC_FILE_ERROR, 7);
IS(FUSEC_STOPPED, 8);
IS(FUSEC_DEVICE_FAULT, 9);
