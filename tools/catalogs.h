/* The places where a job chooses among kinds, and what the reference and the schema say of each. */
#ifndef LK_TOOLS_CATALOGS_H
#define LK_TOOLS_CATALOGS_H

#include "nn/builder/expand.h"
#include "nn/layers/families.h"

/* What is said of a kind besides its options. Each part may be "". */
typedef struct description {
    char text[512];
    const char *math, *shapes;
} description;

typedef description describer(const lk_registry_entry *kind);

description layer_text(const lk_registry_entry *kind);

typedef struct placed_catalog {
    const char *title;
    const char *key; /* from the top level, or from "layer" */
    const lk_registry *catalog;
    describer *describe;
    const char *preface; /* optional */
} placed_catalog;

/* All but the layers. It ends with a row of zeros. */
extern const placed_catalog placed_catalogs[];

#endif
