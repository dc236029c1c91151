#include "control/config/include.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "control/config/syntax.h"

enum { DEPTH_MAX = 16, FILES_MAX = 1024 };

/* A file in the current chain of includes. */
struct reading {
    struct stat status;
    char path[PATH_MAX]; /* absolute, because `dir` may change directory; empty for a pipe */
};

static struct reading chain[DEPTH_MAX];
static unsigned depth, file_count;

static bool is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/* Reads a file as the next in the chain. Returns NULL on success, or the reason for the failure. */
static const char *read_next_in_chain(const char *path, int descriptor, struct buffer *text)
{
    if (depth == DEPTH_MAX || ++file_count > FILES_MAX)
        return "there can be 1,024 included files at most, 16 deep";
    struct reading *reading = &chain[depth];
    if (descriptor < 0 || fstat(descriptor, &reading->status))
        return strerrordesc_np(errno);
    for (unsigned i = 0; i < depth; i++)
        if (is_same_file(&chain[i].status, &reading->status))
            return "files include each other in a circle";
    if (!realpath(path, reading->path))
        reading->path[0] = '\0';
    return syntax_read_file(descriptor, text);
}

/* Reads the descriptor, which may be -1 after a failed open, and closes it. */
static bool include_descriptor(struct loader *loader, const char *path, int descriptor)
{
    struct buffer text = {0};
    const char *cause = read_next_in_chain(path, descriptor, &text);
    if (descriptor >= 0)
        close(descriptor);
    if (cause)
        buffer_printf(loader->error, "Cannot read %s: %s", path, cause);
    depth++;
    bool is_read = !cause && loader_read_text(loader, buffer_bytes(&text), path);
    depth--;
    buffer_free(&text);
    return is_read;
}

bool include_file(struct loader *loader, const char *path)
{
    return include_descriptor(loader, path, open(path, O_RDONLY | O_CLOEXEC));
}

bool include_input(struct loader *loader)
{
    return include_descriptor(loader, "standard input", dup(STDIN_FILENO));
}

static bool has_wildcards(const char *pattern)
{
    return strpbrk(pattern, "*?[");
}

/* glob's error callback. An unreadable directory is an error, because skipping it could skip a
 * password. */
static int stops_search(const char *folder, int cause)
{
    (void)folder;
    return cause != ENOENT && cause != ENOTDIR;
}

/* Expands the pattern relative to the directory of the file `neighbour`, or to the working
 * directory if `neighbour` is empty. */
static bool search(const char *neighbour, const char *pattern, glob_t *found)
{
    struct buffer whole = {0};
    for (const char *at = neighbour; strchr(at, '/'); at++)
        buffer_printf(&whole, strchr("*?[\\", *at) ? "\\%c" : "%c", *at);
    buffer_printf(&whole, "%s", pattern);
    const char *text = buffer_string(&whole);
    int result = whole.failed ? GLOB_NOSPACE : glob(text, 0, stops_search, found);
    buffer_free(&whole);
    return result == 0 || result == GLOB_NOMATCH;
}

static bool differ(const glob_t *a, const glob_t *b)
{
    struct stat first, second;
    return a->gl_pathc && b->gl_pathc &&
           (stat(a->gl_pathv[0], &first) || stat(b->gl_pathv[0], &second) ||
            !is_same_file(&first, &second));
}

/* Reads the matching files. Their paths are made absolute, because any of them may change `dir`. */
static bool include_found(struct loader *loader, const glob_t *found)
{
    char folder[PATH_MAX];
    bool is_relative = found->gl_pathc && found->gl_pathv[0][0] != '/';
    bool is_read = true, has_folder = is_relative && getcwd(folder, sizeof folder);
    for (size_t i = 0; is_read && i < found->gl_pathc; i++) {
        struct buffer path = {0};
        buffer_printf(&path, "%s%s%s", has_folder ? folder : "", has_folder ? "/" : "",
                      found->gl_pathv[i]);
        is_read = include_file(loader, buffer_string(&path));
        buffer_free(&path);
    }
    return is_read;
}

bool include_pattern(struct loader *loader, const char *pattern)
{
    glob_t here = {0}, beside = {0};
    bool has_two_places = pattern[0] != '/' && depth > 0, is_read = false;
    if (!search("", pattern, &here) ||
        (has_two_places && !search(chain[depth - 1].path, pattern, &beside)))
        buffer_printf(loader->error, "Cannot search for %s: %s", pattern, strerror(errno));
    else if (differ(&here, &beside))
        buffer_printf(loader->error,
                      "include: this could mean %s or %s in the working directory; give the "
                      "whole path",
                      beside.gl_pathv[0], here.gl_pathv[0]);
    else if (!here.gl_pathc && !beside.gl_pathc && !has_wildcards(pattern))
        is_read = include_file(loader, pattern); /* this reports why the file is missing */
    else
        is_read = include_found(loader, beside.gl_pathc ? &beside : &here);
    globfree(&here);
    globfree(&beside);
    return is_read;
}
