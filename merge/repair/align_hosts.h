/* Puts the hosts of other tools' traces on the clock of the lowest rank.
 *
 * A host's windows that lie far apart are aligned one by one, as epochs, since NTP moves its clock
 * between them. Each epoch is reached from the reference over the ties that give the least error.
 */
#ifndef MERGE_REPAIR_ALIGN_HOSTS_H
#define MERGE_REPAIR_ALIGN_HOSTS_H

#include "merge/repair/offset_fit.h"

struct epoch {
    int host;
    int64_t first_ns, last_ns;
    size_t first_tie; /* of those that lead to it */

    struct clock_line line;
    double cost; /* its error, or more than any if that is unknown */
    bool done, is_tied, shows_drift;
};

/* All zeroes is empty. */
struct clocks {
    ARRAY(struct epoch) epochs;
    struct clock_links ties;
};

void clocks_free(struct clocks *clocks);

/* Once ranks have hosts: gives each worker its epoch. These return false when out of memory. */
bool clocks_find_epochs(struct clocks *clocks, struct import *import);

/* Once the ties are there: gives each worker its line, and describes the hosts. */
bool clocks_align(struct clocks *clocks, struct import *import, bool wanted);

#endif
