/* Starts the program ARGUMENT, with the words 1 to 7, in each way and with a cleared environment. */
#include "check.h"

#include <spawn.h>

#define WORDS "1", "2", "3", "4", "5", "6", "7", NULL
#define VECTOR ((char *[]){ "child", WORDS })
#define NAME (strrchr(argument, '/') + 1)

static char *only[] = { "ONLY=this", NULL };

static void clear(void)
{
	CHECK(!clearenv() && !putenv(*only));
}

/* For the calls that take an environment, the search is by the caller's own PATH. */
static void set_path(void)
{
	CHECK(!setenv("PATH", "/nowhere::", 1));
}

/* A call that fails must come back as it was made. */
#define WAY(name, before, call)                       \
	static void by_##name(void)                   \
	{                                             \
		const char *real = argument;          \
		before;                               \
		argument = "./no-such-program";       \
		FAILS(call, ENOENT);                  \
		argument = real;                      \
		CHECK(call != -1);                    \
	}

WAY(execve, , execve(argument, VECTOR, only))
WAY(execveat, , execveat(open(".", O_PATH), argument, VECTOR, only, 0))
WAY(execvpe, set_path(), execvpe(NAME, VECTOR, only))
WAY(execle, , execle(argument, "child", WORDS, only))
WAY(execv, clear(), execv(argument, VECTOR))
WAY(execl, clear(), execl(argument, "child", WORDS))
WAY(execvp, (clear(), set_path()), execvp(NAME, VECTOR))
WAY(execlp, (clear(), set_path()), execlp(NAME, "child", WORDS))

static void by_fexecve(void)
{
	FAILS(fexecve(open(".", O_PATH), VECTOR, only), EACCES);
	CHECK(fexecve(open(argument, O_RDONLY), VECTOR, only) != -1);
}

static void by_posix_spawn(void)
{
	pid_t child;

	CHECK(!posix_spawn(&child, argument, NULL, NULL, VECTOR, only));
	reap(child);
}

static void by_posix_spawnp(void)
{
	pid_t child;

	set_path();
	CHECK(!posix_spawnp(&child, NAME, NULL, NULL, VECTOR, only));
	reap(child);
}

static void by_vfork(void)
{
	pid_t child = vfork();

	if (!child)
		_exit(execve(argument, VECTOR, only));
	reap(child);
}

static void with_many_variables(void)
{
	static char *many[1002] = { "ONLY=this" };

	for (int i = 1; i <= 1000; i++)
		CHECK(asprintf(&many[i], "V%d=", i) > 0);
	CHECK(execve(argument, VECTOR, many) != -1);
}

int main(int argc, char **argv)
{
	const struct test tests[] = {
		TEST(by_execve), TEST(by_execveat), TEST(by_execvpe), TEST(by_execle), TEST(by_execv),
		TEST(by_execl), TEST(by_execvp), TEST(by_execlp), TEST(by_fexecve), TEST(by_posix_spawn),
		TEST(by_posix_spawnp), TEST(by_vfork), TEST(with_many_variables),
	};

	if (argc == 2 && !strcmp(argv[1], "shells")) {
		CHECK(!system("true") && !pclose(popen("true", "r")));
		fputs("cleared\n", stderr);
		clear();
		return system("true") || pclose(popen("true", "r"));
	}
	FAILS(execve("/bin/true", VECTOR, (char **)(read_only_page() + 4096)), EFAULT);
	return run_test(argc, argv, tests, COUNT(tests));
}
