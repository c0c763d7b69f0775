/* Finds the end of a bare word: a value without quotes, such as n/a, -nan(ind) or Size([2, 3]).
 * Profilers leave those when they print an argument straight into their JSON. */
#include "merge/codec/json_scan.h"

/* The deepest nesting in a word. It also limits how often unclosed brackets can cause the same text
 * to be searched again. */
#define MAX_OPEN_BRACKETS 8

static bool is_control(char c)
{
    return (unsigned char)c < ' ';
}

static bool ends_word(const char *at, bool holds_commas)
{
    if (*at == ',' && holds_commas)
        at = json_scan_past_space(at + 1);
    return is_control(*at) || strchr("\",{}]", *at);
}

static char closer_of(char opener)
{
    static const char openers[] = "([{<", closers[] = ")]}>";
    const char *found = opener ? strchr(openers, opener) : NULL;

    return (char)(found ? closers[found - openers] : '\0');
}

/* Returns the position after the bracket that closes the one at `at`, or `end`. Returns NULL if the
 * line, the member or its container ends first. */
static const char *skip_brackets(const char *at, const char *end)
{
    char wanted[MAX_OPEN_BRACKETS];
    size_t open = 0;

    do {
        if (at == end)
            return end;
        if (is_control(*at) || (*at == '"' && json_scan_is_at_key(at, NULL)))
            return NULL;
        if (closer_of(*at)) {
            if (open == MAX_OPEN_BRACKETS)
                return NULL;
            wanted[open++] = closer_of(*at);
        } else if (open && *at == wanted[open - 1]) {
            open--;
        } else if (*at == ']' || *at == '}') {
            return NULL;
        }
        at++;
    } while (open);
    return at;
}

/* Likewise for a string in single quotes, as Python prints one. */
static const char *skip_single_quotes(const char *at, const char *end)
{
    for (at++; at < end; at++) {
        if (*at == '\'')
            return at + 1;
        if (is_control(*at) || *at == '"')
            return NULL;
    }
    return end;
}

const char *json_word_end(const char *text, const char *end, bool holds_commas)
{
    const char *at = text;

    while (at < end) {
        const char *after = NULL;

        if (closer_of(*at))
            after = skip_brackets(at, end);
        else if (*at == '\'' && at == text)
            after = skip_single_quotes(at, end);
        if (!after && ends_word(at, holds_commas))
            break;
        at = after ? after : at + 1;
    }
    while (at < end && at > text && at[-1] == ' ')
        at--;
    return at;
}
