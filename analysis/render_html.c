#include "analysis/render_html.h"

/* Only a '<' can end a script element or open a comment in it. JSON has one only inside a string,
 * where the escape means the same. */
static void add_json(const char *json, struct buffer *out)
{
    for (const char *bracket; (bracket = strchr(json, '<')); json = bracket + 1) {
        buffer_add(out, json, (size_t)(bracket - json));
        buffer_add_string(out, "\\u003c");
    }
    buffer_add_string(out, json);
}

void render_html(const char *json, struct buffer *out)
{
    buffer_add_string(out, (const char *)render_html_before);
    add_json(json, out);
    buffer_add_string(out, (const char *)render_html_after);
}
