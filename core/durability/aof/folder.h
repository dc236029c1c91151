/* The folder of the append-only file. For the storage thread. */
#pragma once

#include "core/durability/aof/manifest.h"

struct folder {
    int descriptor;
    struct manifest manifest; /* empty if there is none */
};

/* Whether it has a manifest; or else whether there is a single file, as before Redis 7. */
bool folder_has_manifest(void);
bool folder_has_old_file(void);
/* Loads whichever of the two there is. */
MUST_CHECK bool folder_load(struct buffer *error);

/* Makes it if need be, and reads its manifest. It must be closed even after a failure. */
MUST_CHECK bool folder_open(struct folder *folder, struct buffer *error);
void folder_close(struct folder *folder);

/* One whose number follows the manifest's, and whose name no file has. */
struct part folder_new_part(const struct folder *folder, enum part_type type);
/* Makes it if need be. -1 on failure. */
int folder_open_increment(const struct folder *folder, const struct part *part,
                          struct buffer *error);
/* Of the files of that type that the manifest names. */
uint64_t folder_size(const struct folder *folder, enum part_type type);

MUST_CHECK bool folder_list_also(struct folder *folder, const struct part *increment,
                                 struct buffer *error);
/* Then removes the files that were listed before. */
MUST_CHECK bool folder_list_only(struct folder *folder, const struct part *base,
                                 const struct part *increment, struct buffer *error);
/* After a failure, which may have come before or after the manifest was replaced. */
void folder_remove_if_unlisted(const struct part *part);
