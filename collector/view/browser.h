/* Opens an address in the user's browser. */
#ifndef COLLECTOR_VIEW_BROWSER_H
#define COLLECTOR_VIEW_BROWSER_H

#include <stdbool.h>

/* Whether the user seems to sit at another machine. */
bool view_browser_is_remote(void);

/* With the first command of BROWSER that exists, or else the desktop's, without waiting for it.
 * False if there is none. */
bool view_browser_open(const char *address);

#endif
