/* Starts the program ARGUMENT where little is allowed: in a signal handler, or on a small stack. */
#include "check.h"

#include <signal.h>
#include <ucontext.h>

static volatile sig_atomic_t is_in_malloc;

/* The C library's own calls reach these too. */
#define GUARDED(name, parameters, arguments)    \
	void *__libc_##name parameters;         \
	void *name parameters                   \
	{                                       \
		if (is_in_malloc)               \
			abort();                \
		return __libc_##name arguments; \
	}

GUARDED(malloc, (size_t size), (size))
GUARDED(calloc, (size_t count, size_t size), (count, size))
GUARDED(realloc, (void *block, size_t size), (block, size))

static void start(int signal)
{
	execve(argument, (char *[]){ "child", NULL }, (char *[]){ "ONLY=this", NULL });
	_exit(1);
}

/* It has a guard below it. */
static stack_t stack_of(size_t size)
{
	size_t guard = 1 << 20;
	char *start = mmap(NULL, guard + size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(start != MAP_FAILED && !mprotect(start + guard, size, PROT_READ | PROT_WRITE));
	return (stack_t){ .ss_sp = start + guard, .ss_size = size };
}

static void during_malloc(void)
{
	signal(SIGUSR1, start);
	is_in_malloc = 1;
	raise(SIGUSR1);
}

static void on_a_signal_stack(void)
{
	stack_t stack = stack_of(8192);

	/* Some processors have more state than that to save. */
	while (sigaltstack(&stack, NULL))
		stack = stack_of(stack.ss_size + 4096);
	CHECK(!sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = start, .sa_flags = SA_ONSTACK }, NULL));
	raise(SIGUSR1);
}

static void in_a_coroutine(void)
{
	ucontext_t context;

	CHECK(!getcontext(&context));
	context.uc_stack = stack_of(16384);
	makecontext(&context, (void (*)(void))start, 1, 0);
	setcontext(&context);
}

int main(int argc, char **argv)
{
	const struct test tests[] = { TEST(during_malloc), TEST(on_a_signal_stack), TEST(in_a_coroutine) };

	return run_test(argc, argv, tests, COUNT(tests));
}
