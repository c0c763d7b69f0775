#include "merge/read/sqlite/database.h"

#include <math.h>
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/cli/progress.h"
#include "base/file.h"
#include "base/text.h"
#include "merge/codec/decompress.h"
#include "merge/codec/json_scan.h"

/* Progress is updated after this many of SQLite's instructions, assuming its default page size. */
#define PROGRESS_INSTRUCTIONS 50000
#define USUAL_PAGE_BYTES 4096

static void note_failure(struct db_rows *rows)
{
    struct import *import = rows->database->import;

    if (sqlite3_errcode(rows->database->handle) == SQLITE_NOMEM)
        import->trace->failed = true;
    damage_add(&import->source->damage, DAMAGE_DATABASE, rows->number + 1, 1);
}

/* Returns "" for a null, and for the column -1. */
static const char *text_at(sqlite3_stmt *query, int at)
{
    const char *text = at < 0 ? NULL : (const char *)sqlite3_column_text(query, at);
    return text ? text : "";
}

bool database_has(const struct database *database, const char *table)
{
    for (uint32_t id = 1; id <= database->tables.offsets.count; id++) {
        if (!strcmp(string_table_get(&database->tables, id), table))
            return true;
    }
    return false;
}

void database_use_strings(struct database *database, const char *table, const char *sql)
{
    if (database_has(database, table))
        sqlite3_prepare_v2(database->handle, sql, -1, &database->string_query, NULL);
}

/* Looks up an id in the database's table of strings, and returns the text as a name id. */
static uint32_t database_string(struct database *database, int64_t id)
{
    const struct map_slot *known = map_find(&database->strings, (uint64_t)id);
    sqlite3_stmt *query = database->string_query;

    if (known || !query)
        return known ? (uint32_t)known->number : 0;
    sqlite3_bind_int64(query, 1, id);
    uint32_t name =
        import_name(database->import, text_at(query, sqlite3_step(query) == SQLITE_ROW ? 0 : -1));

    sqlite3_reset(query);
    import_map_set(database->import, &database->strings, (uint64_t)id, name);
    return name;
}

void rows_open(struct db_rows *rows, struct database *database, const char *table, const char *more)
{
    *rows = (struct db_rows){.database = database};
    if (!database_has(database, table))
        return;
    char *sql = sqlite3_mprintf("SELECT * FROM \"%w\" %s", table, more);

    database->import->source->damage.table = import_name(database->import, table);
    if (!sql || sqlite3_prepare_v2(database->handle, sql, -1, &rows->query, NULL) != SQLITE_OK)
        note_failure(rows);
    sqlite3_free(sql);
    rows->column_count = MIN(sqlite3_column_count(rows->query), ROWS_MAX_COLUMNS);
}

void rows_close(struct db_rows *rows)
{
    sqlite3_finalize(rows->query);
    map_free(&rows->column_by_address);
    rows->query = NULL;
}

bool rows_next(struct db_rows *rows)
{
    int status = rows->query ? sqlite3_step(rows->query) : SQLITE_DONE;

    if (status != SQLITE_ROW && status != SQLITE_DONE)
        note_failure(rows);
    if (status != SQLITE_ROW) {
        rows_close(rows);
        return false;
    }
    for (int i = 0; i < rows->column_count; i++) {
        /* The first step may prepare the query again, which moves the columns' names. */
        if (!rows->number && !(rows->columns[i].name = sqlite3_column_name(rows->query, i)))
            rows->columns[i].name = "";
        rows->columns[i].taken = false;
    }
    rows->number++;
    return true;
}

/* Returns the column's index, or -1. */
static int find_column(struct db_rows *rows, const char *name)
{
    const struct map_slot *known = map_find(&rows->column_by_address, (uintptr_t)name);
    int at = rows->column_count - 1;

    if (known)
        return (int)known->number;
    while (at >= 0 && strcmp(rows->columns[at].name, name) != 0)
        at--;
    import_map_set(rows->database->import, &rows->column_by_address, (uintptr_t)name, (uint64_t)at);
    return at;
}

/* Returns the column's index and marks it as asked for, or returns -1 if it is absent or null. */
static int take_column(struct db_rows *rows, const char *name)
{
    int at = find_column(rows, name);

    if (at < 0 || sqlite3_column_type(rows->query, at) == SQLITE_NULL)
        return -1;
    rows->columns[at].taken = true;
    return at;
}

bool rows_has_column(struct db_rows *rows, const char *column)
{
    return find_column(rows, column) >= 0;
}

int64_t rows_int(struct db_rows *rows, const char *column, int64_t otherwise)
{
    int at = take_column(rows, column);
    return at < 0 ? otherwise : sqlite3_column_int64(rows->query, at);
}

const char *rows_text(struct db_rows *rows, const char *column)
{
    return text_at(rows->query, take_column(rows, column));
}

uint32_t rows_blob_word(struct db_rows *rows, const char *column, size_t at)
{
    int index = take_column(rows, column);
    const uint8_t *blob = index < 0 ? NULL : sqlite3_column_blob(rows->query, index);

    if (!blob || (size_t)sqlite3_column_bytes(rows->query, index) < at + 4)
        return 0;
    return blob[at] | (uint32_t)blob[at + 1] << 8 | (uint32_t)blob[at + 2] << 16 |
           (uint32_t)blob[at + 3] << 24;
}

uint32_t rows_name(struct db_rows *rows, const char *column)
{
    int at = take_column(rows, column);

    if (at >= 0 && sqlite3_column_type(rows->query, at) == SQLITE_INTEGER)
        return database_string(rows->database, sqlite3_column_int64(rows->query, at));
    return import_name(rows->database->import, text_at(rows->query, at));
}

void rows_set_field(struct db_rows *rows, const char *column, struct event *event, enum field field)
{
    int at = take_column(rows, column);

    if (at >= 0)
        fields_set(&event->fields, field, sqlite3_column_int64(rows->query, at));
}

bool rows_start_event(struct db_rows *rows, struct event *event, uint32_t category)
{
    event->start_ns =
        rows_int(rows, rows_has_column(rows, "start") ? "start" : "timestamp", UNKNOWN);
    event->end_ns = rows_int(rows, "end", UNKNOWN);
    event->shape = event->end_ns == UNKNOWN ? SHAPE_MARK : SHAPE_SLICE;
    event->end_ns = event->end_ns == UNKNOWN ? event->start_ns : event->end_ns;
    event->category = category;
    event->name = event->track = 0;
    event->fields.present = 0;
    if (event->start_ns > -EVENT_MAX_NS && event->start_ns < EVENT_MAX_NS)
        return true;
    damage_add(&rows->database->import->source->damage, DAMAGE_NO_TIME, rows->number, 1);
    return false;
}

/* Whether a column's integers are ids in the table of strings. */
static bool names_a_string(const char *column)
{
    return text_ends_with(column, "Name") || text_ends_with(column, "TextId") ||
           !strcmp(column, "nameId") || !strcmp(column, "textId") || !strcmp(column, "name") ||
           !strcmp(column, "module") || !strcmp(column, "CpuInstruction");
}

static void add_blob(const struct db_rows *rows, int at, const char *key)
{
    static const char digits[] = "0123456789abcdef";
    const uint8_t *blob = sqlite3_column_blob(rows->query, at);
    struct buffer hex = {0};

    for (int i = 0; blob && i < sqlite3_column_bytes(rows->query, at); i++)
        buffer_add(&hex, (char[]){digits[blob[i] >> 4], digits[blob[i] & 15]}, 2);
    args_add_text(&rows->database->import->args, key, buffer_string(&hex));
    buffer_free(&hex);
}

static void add_real(struct args *args, const char *key, double value)
{
    char text[32];

    snprintf(text, sizeof(text), "%.17g", value);
    (isfinite(value) ? args_add_json : args_add_text)(args, key, text);
}

static void add_argument(const struct db_rows *rows, int at, int type)
{
    struct import *import = rows->database->import;
    const char *key = rows->columns[at].name;
    int64_t number = type == SQLITE_INTEGER ? sqlite3_column_int64(rows->query, at) : 0;
    struct args *args = &import->args;
    char renamed[64];

    if (args_is_ours(args, key)) {
        snprintf(renamed, sizeof(renamed), "%s" ARGS_RENAMED, key);
        key = renamed;
    }
    if (type == SQLITE_FLOAT)
        add_real(args, key, sqlite3_column_double(rows->query, at));
    else if (type == SQLITE_BLOB)
        add_blob(rows, at, key);
    else if (type == SQLITE_TEXT)
        args_add_text(args, key, text_at(rows->query, at));
    else if (names_a_string(key))
        args_add_text(args, key,
                      trace_name(import->trace, database_string(rows->database, number)));
    else
        args_add_int(args, key, number);
}

void rows_import(struct db_rows *rows, struct event *event, const struct comm_attrs *attrs)
{
    for (int i = 0; rows->database->import->trace->texts && i < rows->column_count; i++) {
        int type = rows->columns[i].taken ? SQLITE_NULL : sqlite3_column_type(rows->query, i);

        if (type != SQLITE_NULL && strcmp(rows->columns[i].name, "_id_") != 0)
            add_argument(rows, i, type);
    }
    import_event(rows->database->import, event, attrs, rows->number);
}

/* Decompresses the file into a temporary copy, since SQLite needs to seek. *copy stays empty if the
 * file is not compressed. */
static int unpack(const struct import *import, const char *path, struct path *copy, bool *is_whole,
                  struct error *err)
{
    struct decompressor *bytes = NULL;
    char block[65536];
    int rc = decompressor_open(path, &bytes, err), fd = -1;

    if (rc == 0 && decompressor_is_compressed(bytes)) {
        *copy = path_format("%s/.clustertrace-XXXXXX", import->budget->directory);
        if ((fd = mkstemp(copy->text)) < 0)
            rc = sorter_spill_error(import->budget->directory, errno, err);
    }
    for (size_t size;
         rc == 0 && fd >= 0 && (size = decompressor_read(bytes, block, sizeof(block)));) {
        if (file_write_all(fd, block, size) < 0)
            rc = sorter_spill_error(import->budget->directory, errno, err);
    }
    *is_whole = rc < 0 || !decompressor_fault(bytes);
    if (fd >= 0)
        close(fd);
    decompressor_close(bytes);
    return rc;
}

static int count_pages_read(void *handle)
{
    int pages = 0, most = 0;

    sqlite3_db_status(handle, SQLITE_DBSTATUS_CACHE_MISS, &pages, &most, true);
    progress_add_bytes((int64_t)pages * USUAL_PAGE_BYTES);
    return 0;
}

/* Opens the file as immutable, so that it needs no lock or journal, and no right to write beside
 * it. */
static int open_handle(struct database *database, const char *path)
{
    struct buffer uri = {0};

    buffer_add_string(&uri, "file:");
    for (const char *at = path; *at; at++)
        buffer_printf(&uri, "%%%02x", (unsigned char)*at);
    buffer_add_string(&uri, "?immutable=1");
    int status =
        sqlite3_open_v2(buffer_string(&uri), &database->handle,
                        SQLITE_OPEN_READONLY | SQLITE_OPEN_URI | SQLITE_OPEN_NOMUTEX, NULL);

    buffer_free(&uri);
    if (status != SQLITE_OK)
        return status;
    sqlite3_progress_handler(database->handle, PROGRESS_INSTRUCTIONS, count_pages_read,
                             database->handle);
    sqlite3_limit(database->handle, SQLITE_LIMIT_LENGTH, JSON_MAX_STRING_BYTES);
    /* SQLite opens a truncated file only with writable_schema. */
    return sqlite3_exec(
        database->handle,
        "PRAGMA trusted_schema = OFF; PRAGMA writable_schema = ON; PRAGMA cell_size_check = ON",
        NULL, NULL, NULL);
}

/* Lists only ordinary tables, because reading a view or a virtual table would run SQL from the
 * file. */
static int list_tables(struct database *database)
{
    sqlite3_stmt *query = NULL;
    int status = sqlite3_prepare_v2(
        database->handle, "SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0",
        -1, &query, NULL);

    while (query && (status = sqlite3_step(query)) == SQLITE_ROW)
        string_table_add_string(&database->tables, text_at(query, 0));
    sqlite3_finalize(query);
    return status == SQLITE_DONE ? SQLITE_OK : status;
}

static int read_database(struct database *database, const char *path,
                         const struct trace_format *const *formats, bool is_whole,
                         struct error *err)
{
    while (*formats && !((*formats)->detect_database && (*formats)->detect_database(database)))
        formats++;
    if (!*formats)
        return -ENOEXEC;
    int rc = import_begin(database->import, &(struct input_file){path, *formats}, err);

    if (rc < 0)
        return rc;
    if (!is_whole)
        damage_add(&database->import->source->damage, DAMAGE_DATABASE, 0, 1);
    (*formats)->read_database(database);
    return import_end(database->import, 0, err);
}

int database_import(struct import *import, const char *path,
                    const struct trace_format *const *formats, struct error *err)
{
    struct database database = {.import = import};
    struct path copy = {""};
    bool is_whole = true;
    int rc = unpack(import, path, &copy, &is_whole, err);
    const char *plain = *copy.text ? copy.text : path;
    int status = rc < 0 ? SQLITE_OK : open_handle(&database, plain);

    if (rc == 0 && status == SQLITE_OK)
        status = list_tables(&database);
    if (*copy.text)
        unlink(copy.text);
    if (rc == 0 && status != SQLITE_OK && !database.tables.offsets.count)
        rc = error_set(
            err, -EBADMSG,
            "%s is a SQLite database that is damaged or cut short (%s); export or copy it again",
            path, sqlite3_errstr(status));
    if (rc == 0)
        rc = read_database(&database, path, formats, is_whole && status == SQLITE_OK, err);
    sqlite3_finalize(database.string_query);
    sqlite3_close(database.handle);
    string_table_free(&database.tables);
    map_free(&database.strings);
    map_free(&database.demangled);
    return rc;
}

void database_describe_gpus(struct database *database, const char *table)
{
    struct buffer *description = &database->import->description;
    struct db_rows rows;
    size_t count = 0;

    ROWS_EACH (&rows, database, table, "LIMIT 64") {
        uint32_t name = rows_name(&rows, "name");

        buffer_add_string(description, count++ ? "," : ",\"deviceProperties\":[");
        buffer_add_string(description, "{\"name\":");
        text_add_json(description, trace_name(database->import->trace, name));
        buffer_add_char(description, '}');
    }
    if (count)
        buffer_add_char(description, ']');
}
