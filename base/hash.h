/* Hashes and random ids. Stores and communicator ids depend on the hash values, so never change the
 * algorithms. Thread-safe. */
#ifndef BASE_HASH_H
#define BASE_HASH_H

#include <stddef.h>
#include <stdint.h>

/* XXH3, 64 bits. */
uint64_t hash_bytes(const void *bytes, size_t size_bytes);
uint64_t hash_string(const char *string);

/* Combines two values. Swapping them changes the result. */
uint64_t hash_pair(uint64_t first, uint64_t second);

/* A random id from the kernel's random source; never 0. */
uint64_t hash_random(void);

#endif
