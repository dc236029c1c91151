/* The directory that holds the append-only file's manifest and parts. Only the storage thread uses
 * it. */
#pragma once

#include "core/durability/aof/manifest.h"

struct folder {
    int descriptor;
    struct manifest manifest; /* empty if the directory has no manifest */
};

/* Whether there is a manifest, and whether there is a single append-only file as before Redis 7. */
bool folder_has_manifest(void);
bool folder_has_old_file(void);
/* Loads the parts that the manifest lists or, without a manifest, the single file. */
MUST_CHECK bool folder_load(struct buffer *error);

/* Creates the directory if needed, and reads its manifest. Call folder_close even after a
 * failure. */
MUST_CHECK bool folder_open(struct folder *folder, struct buffer *error);
void folder_close(struct folder *folder);

/* Returns a part whose sequence number follows the manifest's, and whose name no file has. */
struct part folder_new_part(const struct folder *folder, enum part_type type);
/* Opens the increment for appending, and creates it if needed. Returns the descriptor, or -1. */
int folder_open_increment(const struct folder *folder, const struct part *part,
                          struct buffer *error);
/* Returns the total size of the files of that type that the manifest lists. */
uint64_t folder_size(const struct folder *folder, enum part_type type);

/* Adds the increment to the manifest on disk. */
MUST_CHECK bool folder_list_also(struct folder *folder, const struct part *increment,
                                 struct buffer *error);
/* Replaces the manifest with one that lists only these two parts, and removes the old parts. */
MUST_CHECK bool folder_list_only(struct folder *folder, const struct part *base,
                                 const struct part *increment, struct buffer *error);
/* Removes the part's file unless the manifest on disk lists it. This cleans up after a failure,
 * which may have come before or after the manifest was replaced. */
void folder_remove_if_unlisted(const struct part *part);
