/* Opens a URL in the user's browser. */
#ifndef COLLECTOR_VIEW_BROWSER_H
#define COLLECTOR_VIEW_BROWSER_H

#include <stdbool.h>

/* Starts the first command in $BROWSER that exists, without waiting for it. If that is unset, it
 * uses xdg-open, unless the user seems to be on another machine. Returns false if nothing was
 * started. */
bool view_browser_open(const char *address);

#endif
