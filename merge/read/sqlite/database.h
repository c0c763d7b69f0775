/* Opens a profiler's SQLite database read-only, and gives its reader the rows. Tables and columns
 * vary between a tool's versions, so a reader asks for columns by name, and one that is absent
 * reads as null. */
#ifndef MERGE_READ_SQLITE_DATABASE_H
#define MERGE_READ_SQLITE_DATABASE_H

#include "merge/read/import/import.h"

/* Imports the file with the first of `formats` that recognises its tables. The list ends with NULL.
 * If none does, it returns -ENOEXEC and leaves the message to the caller. */
int database_import(struct import *import, const char *path,
                    const struct trace_format *const *formats, struct error *err);

/* The rest is for the readers. These functions do not fail: an error of SQLite is recorded as
 * damage of the source, and ends the rows. */

struct database {
    struct import *import;
    struct sqlite3 *handle;
    struct string_table tables; /* the names of the ordinary tables, without views */
    struct sqlite3_stmt *string_query;
    struct map strings, demangled; /* caches of name ids */
};

/* Gives the SQL that looks up a string by its id, if `table` exists, for rows_name(). */
void database_use_strings(struct database *database, const char *table, const char *sql);

bool database_has(const struct database *database, const char *table);

#define ROWS_MAX_COLUMNS 128

/* A cursor over the rows of one table. */
struct db_rows {
    struct database *database;
    struct sqlite3_stmt *query;
    int64_t number;
    int column_count;
    struct db_column {
        const char *name;
        bool taken; /* the reader asked for it, so rows_import() does not add it as an argument */
    } columns[ROWS_MAX_COLUMNS];
    struct map column_by_address; /* caches column lookups, by the address of the literal */
};

/* `more` is SQL that follows the table's name, such as a WHERE clause. A table that is absent has
 * no rows. */
void rows_open(struct db_rows *rows, struct database *database, const char *table,
               const char *more);

/* Moves to the next row. After the last, it closes the cursor and returns false. */
bool rows_next(struct db_rows *rows);
void rows_close(struct db_rows *rows);

#define ROWS_EACH(rows, database, table, more) \
    for (rows_open(rows, database, table, more); rows_next(rows);)

/* In all of these, `column` must be a string literal. */
bool rows_has_column(struct db_rows *rows, const char *column);
int64_t rows_int(struct db_rows *rows, const char *column, int64_t otherwise);
const char *rows_text(struct db_rows *rows, const char *column);

/* Returns the little-endian 32-bit number at byte `at` of a blob, or 0. */
uint32_t rows_blob_word(struct db_rows *rows, const char *column, size_t at);

/* Returns a name id for a column that holds either text or the id of a string; 0 if it is null. */
uint32_t rows_name(struct db_rows *rows, const char *column);

/* Sets the field unless the column is null. */
void rows_set_field(struct db_rows *rows, const char *column, struct event *event,
                    enum field field);

/* Initialises an event from the columns "start" or "timestamp", and "end". Without an end it is a
 * mark. Without a valid start, this records the damage and returns false. */
bool rows_start_event(struct db_rows *rows, struct event *event, uint32_t category);

/* Imports the event. Every column that the reader has not asked for becomes an argument. */
void rows_import(struct db_rows *rows, struct event *event, const struct comm_attrs *attrs);

/* Adds the names of a table's GPUs to the source's description, as PyTorch lists them. */
void database_describe_gpus(struct database *database, const char *table);

/* These two are for tables that derive from CUPTI's activity records. */

/* Sets the name and fields of a kernel, copy, memset or synchronization, as the event's category
 * says. `pageable` is the tool's number for pageable memory, from which the other kinds follow. */
void cupti_rows_describe(struct db_rows *rows, struct event *event, int64_t pageable);

/* Sets the fields of a CUDA call, and its name, which is `name` without a suffix such as _v3020. */
void cupti_rows_describe_call(struct db_rows *rows, struct event *event, uint32_t name);

#endif
