/* Imports a SQLite database of Nsight Systems or nvprof. Their tables and columns vary between
 * versions, so a reader asks for columns by name, and one that is absent is always null. */
#ifndef MERGE_READ_SQLITE_DATABASE_H
#define MERGE_READ_SQLITE_DATABASE_H

#include "merge/read/import/import.h"

/* Imports the file with the first of `formats` that recognises its tables. The list ends with NULL.
 * If none does, it returns -ENOEXEC and leaves the message to the caller. */
int database_import(struct import *import, const char *path,
                    const struct trace_format *const *formats, struct error *err);

/* The rest is for the readers. A failure of the database counts as the source's damage. */

struct database {
    struct import *import;
    struct sqlite3 *handle;
    struct string_table tables; /* those that are real, in the order of their ids */
    struct sqlite3_stmt *string_query;
    struct map strings, demangled; /* name ids */
};

/* Gives the SQL that looks up a string by its id, if `table` exists, for database_string(). */
void database_use_strings(struct database *database, const char *table, const char *sql);

bool database_has(const struct database *database, const char *table);

/* The text that the table of strings has for an id, as a name. */
uint32_t database_string(struct database *database, int64_t id);

#define ROWS_MAX_COLUMNS 128

/* The rows of one table, one after another. */
struct rows {
    struct database *database;
    struct sqlite3_stmt *query;
    int64_t number;
    int column_count;
    struct column {
        const char *name;
        bool taken; /* it was asked for, so it is no further argument */
    } columns[ROWS_MAX_COLUMNS];
    struct map column_by_address; /* of the names asked for, which are literals */
};

/* `more` is SQL that follows the table's name. A table that is absent has no rows. */
void rows_open(struct rows *rows, struct database *database, const char *table, const char *more);

/* Closes them when it returns false. */
bool rows_next(struct rows *rows);
void rows_close(struct rows *rows);

#define ROWS_EACH(rows, database, table, more) \
    for (rows_open(rows, database, table, more); rows_next(rows);)

/* These take a column's name as a literal. */
bool rows_has_column(struct rows *rows, const char *column);
int64_t rows_int(struct rows *rows, const char *column, int64_t otherwise);
const char *rows_text(struct rows *rows, const char *column);

/* The little-endian number at byte `at` of a blob, or 0. */
uint32_t rows_blob_word(struct rows *rows, const char *column, size_t at);

/* A column that holds text, or the id of a string; 0 if it is null. */
uint32_t rows_name(struct rows *rows, const char *column);

/* Sets the field unless the column is null. */
void rows_set_field(struct rows *rows, const char *column, struct event *event, enum field field);

/* Starts an event from the columns start and end, as a mark if it has no end. False, after noting
 * that, if it has no start either. */
bool rows_start_event(struct rows *rows, struct event *event, uint32_t category);

/* Imports it, with all columns that were not asked for as arguments. */
void rows_import(struct rows *rows, struct event *event, const struct comm_attributes *facts);

#endif
