/* How a rank finds its job's hub. After either call succeeds, `link->message` is the welcome. */
#ifndef LIB_WATCH_REACH_H
#define LIB_WATCH_REACH_H

#include "lib/watch/wire.h"

/* Says hello on a connected link. False, with a message and the link closed, unless this job's hub
 * is at its far end. */
bool reach_greet(wire *link, const ct_comm_setup *setup);

/* Connects and greets, again and again until the setup's timeout. */
ct_status reach_hub(wire *link, const ct_comm_setup *setup, const watch_address *address);

#endif
