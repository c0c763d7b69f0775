#include "analysis/render_html.h"

void render_html(const char *json, struct buffer *out)
{
    buffer_add_string(out, json);
}
