#include "core/session/script/fiber.h"

#include <sys/mman.h>

#ifdef __has_feature
#define HAS_FEATURE(name) __has_feature(name)
#else
#define HAS_FEATURE(name) 0
#endif

#if defined(__SANITIZE_ADDRESS__) || HAS_FEATURE(address_sanitizer)
#include <sanitizer/common_interface_defs.h>
#define FOR_ASAN(statement) statement
#else
#define FOR_ASAN(statement)
#endif

#if defined(__SANITIZE_THREAD__) || HAS_FEATURE(thread_sanitizer)
#include <sanitizer/tsan_interface.h>
#define FOR_TSAN(statement) statement
#else
#define FOR_TSAN(statement)
#endif

/* The compiler must assume that the assembly functions clobber everything that any call may. */
#if __has_attribute(noipa)
#define ASSEMBLY __attribute__((naked, noipa, no_sanitize("address", "thread")))
#else
#define ASSEMBLY __attribute__((naked, noinline, no_sanitize("address", "thread")))
#endif
#define UNUSED __attribute__((unused))
#define SAVE_REGISTERS "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15;"
#define RESTORE_REGISTERS "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp;"

/* Lua nests at most 200 C calls, the largest of which has an 8 KiB buffer on the stack. Only the
 * pages that are touched use memory. */
enum { STACK_BYTES = 8 << 20, GUARD_BYTES = 64 << 10 };

ASSEMBLY static void switch_stacks(UNUSED void **save, UNUSED void *load)
{
    __asm__(SAVE_REGISTERS "mov %rsp, (%rdi); mov %rsi, %rsp;" RESTORE_REGISTERS "ret");
}

/* Calls the function on a new stack, then returns on the stack saved in `*home`. That is this
 * caller's stack, unless a later switch_stacks has saved another one there. */
ASSEMBLY static void call_on_stack(UNUSED void **home, UNUSED void *top,
                                   UNUSED void (*function)(struct fiber *),
                                   UNUSED struct fiber *argument)
{
    __asm__(SAVE_REGISTERS "mov %rsp, (%rdi); mov %rdi, %rbx; mov %rsi, %rsp; xor %ebp, %ebp;"
                           "mov %rcx, %rdi; call *%rdx; mov (%rbx), %rsp;" RESTORE_REGISTERS "ret");
}

bool fiber_open(struct fiber *fiber)
{
    char *stack = mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (stack == MAP_FAILED)
        return false;
    if (mprotect(stack, GUARD_BYTES, PROT_NONE) != 0) {
        munmap(stack, STACK_BYTES);
        return false;
    }
    fiber->stack = stack;
    FOR_TSAN(fiber->home_context = __tsan_get_current_fiber());
    FOR_TSAN(fiber->own_context = __tsan_create_fiber(0));
    return true;
}

void fiber_close(struct fiber *fiber)
{
    if (!fiber->stack)
        return;
    FOR_TSAN(__tsan_destroy_fiber(fiber->own_context));
    munmap(fiber->stack, STACK_BYTES);
    *fiber = (struct fiber){0};
}

static void enter(struct fiber *fiber)
{
    FOR_ASAN(__sanitizer_finish_switch_fiber(NULL, &fiber->home_bottom, &fiber->home_size));
    FOR_TSAN(__tsan_switch_to_fiber(fiber->own_context, 0));
    fiber->function();
    FOR_TSAN(__tsan_switch_to_fiber(fiber->home_context, 0));
    FOR_ASAN(__sanitizer_start_switch_fiber(NULL, fiber->home_bottom, fiber->home_size));
}

void fiber_start(struct fiber *fiber, void (*function)(void))
{
    fiber->function = function;
    FOR_ASAN(void *frames);
    FOR_ASAN(__sanitizer_start_switch_fiber(&frames, fiber->stack, STACK_BYTES));
    call_on_stack(&fiber->home, fiber->stack + STACK_BYTES, enter, fiber);
    FOR_ASAN(__sanitizer_finish_switch_fiber(frames, NULL, NULL));
}

void fiber_resume(struct fiber *fiber)
{
    FOR_ASAN(void *frames);
    FOR_ASAN(__sanitizer_start_switch_fiber(&frames, fiber->stack, STACK_BYTES));
    switch_stacks(&fiber->home, fiber->saved);
    FOR_ASAN(__sanitizer_finish_switch_fiber(frames, NULL, NULL));
}

void fiber_suspend(struct fiber *fiber)
{
    FOR_ASAN(void *frames);
    FOR_TSAN(__tsan_switch_to_fiber(fiber->home_context, 0));
    FOR_ASAN(__sanitizer_start_switch_fiber(&frames, fiber->home_bottom, fiber->home_size));
    switch_stacks(&fiber->saved, fiber->home);
    FOR_ASAN(__sanitizer_finish_switch_fiber(frames, &fiber->home_bottom, &fiber->home_size));
    FOR_TSAN(__tsan_switch_to_fiber(fiber->own_context, 0));
}
