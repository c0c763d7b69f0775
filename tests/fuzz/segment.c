/* A libFuzzer target whose input is a segment file. */
#include "store/segment.h"

#include <endian.h>

#include "base/hash.h"
#include "tests/fuzz/fuzz.h"

#define HEAD_BYTES 16 /* of a file, and of a frame */

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct segment_reader reader;
    struct error err;

    fuzz_write_file("fuzzed.seg", data, size);
    segment_detect(data, size);
    if (segment_reader_open(&reader, "fuzzed.seg", &err) == 0) {
        int64_t whole_bytes = reader.offset;
        int rc;

        while ((rc = segment_reader_next(&reader)) > 0) {
            const uint8_t *batch = data + reader.offset - reader.batch.size;
            uint64_t checksum;

            memcpy(&checksum, batch - sizeof(checksum), sizeof(checksum));
            REQUIRE(!memcmp(batch, reader.batch.data, reader.batch.size) &&
                    hash_bytes(batch, reader.batch.size) == le64toh(checksum));
            whole_bytes += HEAD_BYTES + (int64_t)reader.batch.size;
        }
        /* Every byte is either read or counted as damage. */
        REQUIRE(rc == 0 && (!size || whole_bytes + reader.damaged_bytes == (int64_t)size));
    }
    segment_reader_close(&reader);
    return 0;
}
