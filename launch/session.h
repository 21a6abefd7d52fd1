/* One launch of the command, and the commands that have files of their own. */
#ifndef LK_LAUNCH_SESSION_H
#define LK_LAUNCH_SESSION_H

#include "launch/arguments.h"
#include "launch/terminal.h"

typedef struct session {
    arguments args;
    terminal term;
    lk_world *world;
    lk_resources resources;
    lk_trainer *trainer; /* freed by main */
    bool is_root;
} session;

lk_status export_model(session *s);

/* Only rank 0 calls these. */
lk_status import_data(session *s);
lk_status summary(session *s);

#endif
