/* What the targets share. Their files lie in the working directory. */
#ifndef TESTS_FUZZ_FUZZ_H
#define TESTS_FUZZ_FUZZ_H

#include <stdlib.h>

#include "merge/selection.h"

#define REQUIRE(condition) ((condition) ? (void)0 : abort())

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

void fuzz_write_file(const char *path, const void *bytes, size_t size_bytes);

/* Takes the inputs the whole way to a timeline, if they are accepted. That must then be readable
 * itself, hold as many kernels, and answer the report's questions. */
void fuzz_analyse(char *const *paths, size_t count, struct selection selection);

#endif
