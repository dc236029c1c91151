/* COMMAND and its subcommands, which describe the command table to clients. */
#include "core/base/glob.h"
#include "core/engine/command/call.h"

enum { PUBLIC_FLAGS = 2 * CMD_ALLOW_BUSY - 1 };

typedef void describer(struct reply *reply, const struct command *command);

enum { KEY_SPECS_MAX = 4 };

struct key_specs {
    size_t count;
    struct key_spec at[KEY_SPECS_MAX];
};

static struct key_specs key_specs_of(const struct command *command)
{
    struct key_specs specs = {0};
    for (size_t i = 0; i < KEY_RANGES_MAX && command->keys[i].first; i++)
        specs.at[specs.count++].range = command->keys[i];
    for (const struct key_spec *spec = command->more_key_specs; spec && spec->range.step; spec++) {
        assert(specs.count < KEY_SPECS_MAX);
        specs.at[specs.count++] = *spec;
    }
    return specs;
}

static bool is_fixed(const struct key_spec *spec)
{
    return spec->range.first && !spec->range.is_counted && !spec->keyword;
}

static bool has_movable_keys(const struct key_specs *specs)
{
    for (size_t i = 0; i < specs->count; i++)
        if (!is_fixed(&specs->at[i]))
            return true;
    return false;
}

static void reply_names(struct reply *reply, const char *prefix, const char *const *names,
                        uint32_t bits)
{
    for (; bits; bits &= bits - 1) {
        reply_raw(reply, bytes_of(prefix));
        reply_raw(reply, bytes_of(names[__builtin_ctz(bits)]));
        reply_raw(reply, BYTES("\r\n"));
    }
}

static const char *key_mode(unsigned use)
{
    if (use & KEY_NOT_KEY)
        return "not_key";
    if (use & KEY_WHOLE)
        return use & KEY_DELETE ? "RM" : "OW";
    return use & ~(unsigned)KEY_ACCESS ? "RW" : "RO";
}

static void reply_key_use(struct reply *reply, unsigned use, bool is_incomplete)
{
    static const char *const names[] = {"access", "update", "insert",
                                        "delete", NULL,     "variable_flags"};
    use |= use == KEY_VARIES ? KEY_ACCESS | KEY_UPDATE : 0;
    unsigned named = use & ~(unsigned)(KEY_WHOLE | KEY_MAY_REWRITE | KEY_NOT_KEY);
    reply_aggregate(reply, AS_SET, 1 + (size_t)__builtin_popcount(named) + is_incomplete);
    reply_status(reply, key_mode(use));
    reply_names(reply, "+", names, named);
    if (is_incomplete)
        reply_status(reply, "incomplete");
}

/* Begins one of a key specification's two steps. The caller adds `field_count` fields. */
static void begin_key_step(struct reply *reply, const char *label, const char *type,
                           size_t field_count)
{
    reply_string(reply, label);
    reply_map(reply, 2);
    reply_string(reply, "type");
    reply_string(reply, type);
    reply_string(reply, "spec");
    reply_map(reply, field_count);
}

static void reply_begin_search(struct reply *reply, const struct key_spec *spec)
{
    if (spec->keyword) {
        begin_key_step(reply, "begin_search", "keyword", 2);
        reply_string(reply, "keyword");
        reply_string(reply, spec->keyword);
        reply_named_integer(reply, "startfrom", spec->range.first);
    } else if (spec->range.first) {
        begin_key_step(reply, "begin_search", "index", 1);
        reply_named_integer(reply, "index", spec->range.first - spec->range.is_counted);
    } else {
        begin_key_step(reply, "begin_search", "unknown", 0);
    }
}

static void reply_find_keys(struct reply *reply, const struct key_spec *spec)
{
    const struct key_range *range = &spec->range;
    if (range->is_counted) {
        begin_key_step(reply, "find_keys", "keynum", 3);
        reply_named_integer(reply, "keynumidx", 0);
        reply_named_integer(reply, "firstkey", 1);
        reply_named_integer(reply, "keystep", range->step);
    } else if (range->first) {
        begin_key_step(reply, "find_keys", "range", 3);
        reply_named_integer(reply, "lastkey",
                            range->last < 0 ? range->last : range->last - range->first);
        reply_named_integer(reply, "keystep", range->step);
        reply_named_integer(reply, "limit", spec->limit);
    } else {
        begin_key_step(reply, "find_keys", "unknown", 0);
    }
}

static void reply_key_specs(struct reply *reply, const struct key_specs *specs)
{
    reply_aggregate(reply, AS_SET, specs->count);
    for (const struct key_spec *spec = specs->at; spec < specs->at + specs->count; spec++) {
        reply_map(reply, 3);
        reply_string(reply, "flags");
        reply_key_use(reply, spec->range.use, spec->is_incomplete);
        reply_begin_search(reply, spec);
        reply_find_keys(reply, spec);
    }
}

/* Replies with the first position, last position and step of the keys that have fixed positions. */
static void reply_fixed_keys(struct reply *reply, const struct key_specs *specs)
{
    struct key_range all = {0};
    for (const struct key_spec *spec = specs->at; spec < specs->at + specs->count; spec++) {
        if (is_fixed(spec) && !all.first)
            all = spec->range;
        else if (is_fixed(spec) && spec->range.first == all.last + 1)
            all.last = spec->range.last;
    }
    reply_integer(reply, all.first);
    reply_integer(reply, all.last);
    reply_integer(reply, all.step);
}

static void reply_tips(struct reply *reply, unsigned tips)
{
    reply_aggregate(reply, AS_SET, (size_t)__builtin_popcount(tips));
    for (; tips; tips &= tips - 1)
        reply_string(reply, command_tip_names[__builtin_ctz(tips)]);
}

static void reply_subcommands(struct reply *reply, const struct command *container,
                              enum aggregate kind, describer *describe)
{
    size_t mark = reply_mark(reply), count = 0;
    for (const struct command *each = container->first_subcommand; each;
         each = each->next_subcommand, count++)
        describe(reply, each);
    reply_aggregate_at(reply, mark, kind, count);
}

static void describe_info(struct reply *reply, const struct command *command)
{
    uint32_t flags = (command->flags | command->reported_flags) & PUBLIC_FLAGS;
    struct key_specs specs = key_specs_of(command);
    reply_array(reply, 10);
    reply_string(reply, command->name);
    reply_integer(reply, command->arity);
    reply_aggregate(reply, AS_SET, (size_t)__builtin_popcount(flags) + has_movable_keys(&specs));
    reply_names(reply, "+", command_flag_names, flags);
    if (has_movable_keys(&specs))
        reply_status(reply, "movablekeys");
    reply_fixed_keys(reply, &specs);
    reply_aggregate(reply, AS_SET, (size_t)__builtin_popcount(command->categories));
    reply_names(reply, "+@", command_category_names, command->categories);
    reply_tips(reply, command->tips);
    reply_key_specs(reply, &specs);
    reply_subcommands(reply, command, command->first_subcommand ? AS_ARRAY : AS_SET, describe_info);
}

static const char *group_of(const struct command *command)
{
    static const struct {
        uint32_t category;
        const char *name;
    } groups[] = {
        {ACL_STRING, "string"},
        {ACL_BITMAP, "bitmap"},
        {ACL_HYPERLOGLOG, "hyperloglog"},
        {ACL_GEO, "geo"},
        {ACL_STREAM, "stream"},
        {ACL_HASH, "hash"},
        {ACL_LIST, "list"},
        {ACL_SET, "set"},
        {ACL_SORTEDSET, "sorted-set"},
        {ACL_KEYSPACE, "generic"},
        {ACL_PUBSUB, "pubsub"},
        {ACL_TRANSACTION, "transactions"},
        {ACL_SCRIPTING, "scripting"},
        {ACL_CONNECTION, "connection"},
    };
    uint32_t categories = command->categories;
    for (const struct command *each = command->first_subcommand; each; each = each->next_subcommand)
        categories |= each->categories;
    if (__builtin_popcount(categories & ACL_COLLECTIONS) > 1)
        return "generic";
    for (size_t i = 0; i < ARRAY_COUNT(groups); i++)
        if (categories & groups[i].category)
            return groups[i].name;
    return "server";
}

/* The arguments are reported as a single one whose name is the whole syntax, because redis-cli
 * shows that name as its hint. */
static void describe_docs(struct reply *reply, const struct command *command)
{
    reply_string(reply, command->name);
    reply_map(reply, 2U + (*command->syntax != '\0') + (command->first_subcommand != NULL));
    reply_string(reply, "summary");
    reply_string(reply, command->summary);
    reply_string(reply, "group");
    reply_string(reply, group_of(command));
    if (*command->syntax) {
        reply_string(reply, "arguments");
        reply_array(reply, 1);
        reply_map(reply, 2);
        reply_string(reply, "name");
        reply_string(reply, command->syntax);
        reply_string(reply, "type");
        reply_string(reply, "string");
    }
    if (command->first_subcommand) {
        reply_string(reply, "subcommands");
        reply_subcommands(reply, command, AS_MAP, describe_docs);
    }
}

/* Describes the commands that the arguments name, or all if there are none. An unknown name becomes
 * a null in an array, and is left out of a map. */
static void describe_commands(struct call *call, enum aggregate kind, describer *describe)
{
    size_t mark = reply_mark(call->reply), count = 0;
    const struct command *command;
    if (call->argc > 2 && !call_check_repeats(call, 2, call->argc - 2))
        return;
    for (size_t id = 0; call->argc <= 2 && (command = command_at(id)); id++) {
        count += !command->container;
        if (!command->container)
            describe(call->reply, command);
    }
    for (size_t i = 2; i < call->argc && !reply_has_failed(call->reply); i++) {
        if ((command = command_named(call->argv[i])))
            describe(call->reply, command);
        else if (kind == AS_ARRAY)
            reply_null(call->reply);
        count += command || kind == AS_ARRAY;
    }
    reply_aggregate_at(call->reply, mark, kind, count);
}

static void run_info(struct call *call)
{
    describe_commands(call, AS_ARRAY, describe_info);
}

static void run_docs(struct call *call)
{
    describe_commands(call, AS_MAP, describe_docs);
}

static void run_count(struct call *call)
{
    int64_t count = 0;
    for (size_t id = 0; command_at(id); id++)
        count += !command_at(id)->container;
    reply_integer(call->reply, count);
}

static bool passes_filter(const struct call *call, const struct command *command)
{
    if (call->argc == 2)
        return true;
    if (call_option_is(call, 3, "pattern"))
        return glob_match_any_case(call->argv[4], bytes_of(command->name));
    for (unsigned bit = 0; call_option_is(call, 3, "aclcat") && command_category_names[bit]; bit++)
        if (call_option_is(call, 4, command_category_names[bit]))
            return command->categories >> bit & 1;
    return false;
}

static void run_list(struct call *call)
{
    if (call->argc != 2 &&
        (call->argc != 5 || !call_option_is(call, 2, "filterby") ||
         (!call_option_is(call, 3, "pattern") && !call_option_is(call, 3, "aclcat") &&
          !call_option_is(call, 3, "module")))) {
        call_syntax_error(call);
        return;
    }
    if (call->argc == 5 && !call_check_pattern(call, 4))
        return;
    size_t mark = reply_mark(call->reply), count = 0;
    for (size_t id = 0; command_at(id); id++) {
        if (passes_filter(call, command_at(id))) {
            reply_string(call->reply, command_at(id)->name);
            count++;
        }
    }
    reply_aggregate_at(call->reply, mark, AS_ARRAY, count);
}

struct key_listing {
    struct call *call;
    bool with_uses;
    size_t count;
};

static void list_key(size_t index, enum key_use use, void *context)
{
    struct key_listing *listing = context;
    struct reply *reply = listing->call->reply;
    if (listing->with_uses)
        reply_array(reply, 2);
    reply_bulk(reply, listing->call->argv[2 + index]);
    if (listing->with_uses)
        reply_key_use(reply, use, false);
    listing->count++;
}

static bool list_keys(struct call *call, bool with_uses)
{
    size_t argc = call->argc - 2, mark = reply_mark(call->reply);
    const struct command *command = command_find(argc, call->argv + 2);
    struct key_listing listing = {.call = call, .with_uses = with_uses};
    if (!command || (command->first_subcommand && argc > 1))
        return call_error(call, "ERR Invalid command specified");
    if (!command->keys[0].first && !command->more_keys)
        return call_error(call, "ERR The command has no key arguments");
    if (!command_arity_fits(command, argc))
        return call_error(call, "ERR Invalid number of arguments specified for command");
    if (!command_visit_keys(command, argc, call->argv + 2, list_key, &listing)) {
        reply_rollback(call->reply, mark);
        listing.count = 0;
    }
    if (listing.count == 0 && !(command->flags & CMD_NO_MANDATORY_KEYS))
        return call_error(call, "ERR Invalid arguments specified for command");
    reply_aggregate_at(call->reply, mark, AS_ARRAY, listing.count);
    return true;
}

static void run_getkeys(struct call *call)
{
    list_keys(call, false);
}

static void run_getkeysandflags(struct call *call)
{
    list_keys(call, true);
}

enum { ANY_TIME = CMD_LOADING | CMD_STALE };

// clang-format off
static const struct command commands[] = {
    {.name = "command", .run = run_info, .arity = -1, .flags = ANY_TIME,
     .categories = ACL_CONNECTION,
     .tips = TIP_UNORDERED,
     .syntax = "", .summary = "Describes every command."},
    {.name = "command|info", .run = run_info, .arity = -2, .flags = ANY_TIME,
     .categories = ACL_CONNECTION,
     .tips = TIP_UNORDERED,
     .syntax = "[command ...]", .summary = "Returns the arity, flags and keys of commands."},
    {.name = "command|docs", .run = run_docs, .arity = -2, .flags = ANY_TIME,
     .categories = ACL_CONNECTION,
     .tips = TIP_UNORDERED,
     .syntax = "[command ...]", .summary = "Returns the syntax and summary of commands."},
    {.name = "command|count", .run = run_count, .arity = 2, .flags = ANY_TIME,
     .categories = ACL_CONNECTION,
     .syntax = "", .summary = "Counts the commands."},
    {.name = "command|list", .run = run_list, .arity = -2, .flags = ANY_TIME,
     .categories = ACL_CONNECTION,
     .tips = TIP_UNORDERED,
     .syntax = "[FILTERBY MODULE name|ACLCAT category|PATTERN pattern]",
     .summary = "Lists command names."},
    {.name = "command|getkeys", .run = run_getkeys, .arity = -3, .flags = ANY_TIME,
     .categories = ACL_CONNECTION,
     .syntax = "command [argument ...]", .summary = "Returns the keys of a request."},
    {.name = "command|getkeysandflags", .run = run_getkeysandflags, .arity = -3, .flags = ANY_TIME,
     .categories = ACL_CONNECTION,
     .syntax = "command [argument ...]",
     .summary = "Returns the keys of a request, and how it uses each."},
};
// clang-format on
REGISTER_COMMANDS(commands)
