/* Finds where a value without quotes ends, such as n/a, -nan(ind) or Size([2, 3]). Profilers that
 * print an argument straight into their JSON leave those. */
#ifndef MERGE_CODEC_JSON_WORD_H
#define MERGE_CODEC_JSON_WORD_H

#include <stdbool.h>

/* Returns the end of the word without the spaces after it, which is `text` if there is no word, or
 * `end` if it may go on there. `end` points to a NUL. With `holds_commas`, a comma ends the word
 * only if a key or the end of an object may follow. */
const char *json_word_end(const char *text, const char *end, bool holds_commas);

#endif
