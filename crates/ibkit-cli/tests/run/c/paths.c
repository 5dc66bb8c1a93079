/* Every spelling of a call finds the devices and sysfs, and leaves other files as they are. */
#include "check.h"

#include <dirent.h>
#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <malloc.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#define DEVICE "/sys/class/infiniband/soft0"
#define HOME "/sys/devices/pci1b00:01/1b00:01:00.0/infiniband/soft0"
#define NODE_TYPE DEVICE "/node_type"

/* By name, so that the headers cannot choose another spelling. */
#define CALL(name, ...) ((int (*)())function(name))(__VA_ARGS__)

static void *function(const char *name)
{
	void *found = dlsym(RTLD_DEFAULT, name);

	CHECK(found);
	return found;
}

static void holds(int fd, const char *text)
{
	char seen[64] = "";

	CHECK(fd >= 0 && CALL("__read_chk", fd, seen, sizeof(seen) - 1, sizeof(seen)) >= 0);
	CHECK(!strcmp(seen, text) && !close(fd));
}

static void opening(void)
{
	const char *plain[] = { "open", "open64", "__open", "__open64", "__open_2", "__open64_2" };
	const char *at[] = { "openat", "openat64", "__openat_2", "__openat64_2" };
	int ours = open(DEVICE "/ports", O_DIRECTORY), real = open("/dev", O_DIRECTORY);
	char line[16];
	FILE *stream;

	for (size_t i = 0; i < COUNT(plain); i++) {
		holds(CALL(plain[i], NODE_TYPE, O_RDONLY), "1: CA\n");
		CHECK(!close(CALL(plain[i], VERBS, O_RDWR)));
		holds(CALL(plain[i], "/dev/null", O_RDONLY), "");
	}
	for (size_t i = 0; i < COUNT(at); i++) {
		holds(CALL(at[i], ours, "1/state", O_RDONLY), "4: ACTIVE\n");
		holds(CALL(at[i], ours, "/dev/null", O_RDONLY), "");
		CHECK(!close(CALL(at[i], real, "infiniband/rdma_cm", O_RDWR)));
	}
	CHECK((stream = fopen(NODE_TYPE, "re")) && fgets(line, sizeof(line), stream));
	CHECK(!strcmp(line, "1: CA\n") && !fclose(stream) && !fclose(fopen64(NODE_TYPE, "r")));

	holds(open("//sys/./class/infiniband/../infiniband_verbs//abi_version", O_RDONLY), "6\n");
	holds(open("/dev/infiniband/../null", O_RDONLY), "");
	FAILS(open(NODE_TYPE, O_WRONLY), EACCES);
	FAILS(open(NODE_TYPE "/", O_RDONLY), ENOTDIR);
	FAILS(open(NODE_TYPE, O_DIRECTORY), ENOTDIR);
	FAILS(open(DEVICE, O_RDWR), EISDIR);
	FAILS(open("/dev/infiniband/uverbs1", O_RDWR), ENOENT);
	FAILS(open(VERBS, O_RDWR | O_CREAT | O_EXCL, 0), EEXIST);
}

static void is_verbs(int result, struct stat *status)
{
	CHECK(!result && S_ISCHR(status->st_mode) && status->st_rdev == makedev(231, 192));
	memset(status, 0, sizeof(*status));
}

static void describing(void)
{
	int fd = open(VERBS, O_RDWR), directory = open("/dev/infiniband", O_PATH);
	struct stat status;
	struct statx extended;
	char name[16], path[PATH_MAX];

	for (const char **end = (const char *[]){ "", "64", NULL }; *end; end++) {
#define STAT(start, ...) is_verbs(CALL(strcat(strcpy(name, start), *end), __VA_ARGS__), &status)
		STAT("stat", VERBS, &status);
		STAT("lstat", VERBS, &status);
		STAT("fstat", fd, &status);
		STAT("fstatat", directory, "uverbs0", &status, 0);
		STAT("fstatat", fd, "", &status, AT_EMPTY_PATH);
		STAT("__xstat", 1, VERBS, &status);
		STAT("__lxstat", 1, VERBS, &status);
		STAT("__fxstat", 1, fd, &status);
		STAT("__fxstatat", 1, AT_FDCWD, VERBS, &status, 0);
	}
	CHECK(!statx(fd, "", AT_EMPTY_PATH, STATX_BASIC_STATS, &extended));
	CHECK(S_ISCHR(extended.stx_mode) && extended.stx_rdev_minor == 192);
	FAILS(stat(VERBS, (void *)read_only_page()), EFAULT);
	holds(open("/sys/class/infiniband_verbs/uverbs0/dev", O_RDONLY), "231:192\n");

	CHECK(!access(CM, R_OK | W_OK) && !faccessat(directory, "uat", W_OK, AT_EACCESS));
	FAILS(eaccess(NODE_TYPE, W_OK), EACCES);
	CHECK(!strcmp(realpath(DEVICE "/ports/..", path), HOME));
	CHECK(!lstat(DEVICE, &status) && S_ISLNK(status.st_mode));
	CHECK(!lstat(DEVICE "/", &status) && S_ISDIR(status.st_mode));
	CHECK(readlink(DEVICE "/device", path, sizeof(path)) == 21);
	CHECK(!strncmp(path, "../../../1b00:01:00.0", 21));
	FAILS(open(DEVICE, O_NOFOLLOW), ELOOP);
	CHECK(readlink(DEVICE "/device/driver", path, sizeof(path)) > 0);
	FAILS(readlink(NODE_TYPE, path, sizeof(path)), EINVAL);
}

static int is_visible(const struct dirent *entry)
{
	return entry->d_name[0] != '.';
}

static void allocates_the_directory(const char *expected)
{
	char *roomy = getcwd(NULL, PATH_MAX);

	CHECK(!strcmp(roomy, expected) && malloc_usable_size(roomy) >= PATH_MAX);
	CHECK(!strcmp(getcwd(NULL, 0), expected));
	CHECK(!getcwd(NULL, strlen(expected)) && errno == ERANGE);
}

static void listing(void)
{
	DIR *streams[] = { opendir("/dev/infiniband"), fdopendir(open("/dev/infiniband", O_RDONLY)) };
	struct dirent *entry, **entries;
	char path[PATH_MAX];
	glob_t found;

	for (size_t i = 0; i < 2 * COUNT(streams); i++) {
		char names[64] = "";

		CHECK(streams[i / 2]);
		while ((entry = readdir(streams[i / 2])))
			strcat(strcat(names, entry->d_name), entry->d_type == DT_CHR ? " " : "/ ");
		CHECK(!strcmp(names, "./ ../ rdma_cm uat uverbs0 "));
		rewinddir(streams[i / 2]);
	}
	CHECK(!closedir(streams[0]) && !closedir(streams[1]));
	CHECK(scandir("/sys/class/infiniband_verbs", &entries, is_visible, alphasort) == 2);
	CHECK(!strcmp(entries[0]->d_name, "abi_version") && !strcmp(entries[1]->d_name, "uverbs0"));
	CHECK(!glob("/sys/class/infiniband/*/ports/*/gids/0", 0, NULL, &found) && found.gl_pathc == 1);
	CHECK(!strcmp(found.gl_pathv[0], DEVICE "/ports/1/gids/0"));

	CHECK(!chdir(DEVICE) && !strcmp(getcwd(path, sizeof(path)), HOME));
	holds(open("node_type", O_RDONLY), "1: CA\n");
	allocates_the_directory(HOME);
	CHECK(!chdir("/dev") && !strcmp(getcwd(path, sizeof(path)), "/dev"));
	allocates_the_directory("/dev");
	CHECK(!access("infiniband/uverbs0", F_OK) && !access("null", F_OK));
}

/* The working directory is an empty one. */
static void other_files(void)
{
	char *nowhere = read_only_page() + 4096;
	struct stat status;
	int fd;

	CHECK(open(VERBS, O_RDWR) >= 0 && open(CM, O_RDWR) >= 0 && !mkdir("infiniband", 0700));
	umask(0);
	CHECK((fd = open("infiniband/uverbs0", O_RDWR | O_CREAT, 0641)) >= 0);
	errno = EDOM;
	CHECK(write(fd, "text", 4) == 4 && !stat("infiniband/uverbs0", &status) && errno == EDOM);
	CHECK(status.st_mode == (S_IFREG | 0641) && status.st_size == 4);
	CHECK(!strcmp(mmap(NULL, 4096, PROT_READ, MAP_SHARED, fd, 0), "text"));
	holds(open("infiniband/uverbs0", O_RDONLY), "text");
	FAILS(open(nowhere, O_RDONLY), EFAULT);
	FAILS(CALL("stat", NULL, &status), EFAULT);
	FAILS(open("/dev/infiniband2", O_RDONLY), ENOENT);
	FAILS(write(-1, "x", 1), EBADF);
	FAILS(close(INT_MAX), EBADF);
}

/* The library opens a device while the loader holds its lock, and closes it so too. */
static void constructors(void)
{
	for (int round = 0; round < 5; round++) {
		void *library = dlopen(argument, RTLD_NOW);

		CHECK(library && *(int *)dlsym(library, "device") >= 0 && !dlclose(library));
	}
}

int main(int argc, char **argv)
{
	static const struct test tests[] = {
		TEST(opening), TEST(describing), TEST(listing), TEST(other_files), TEST(constructors),
	};

	return run_test(argc, argv, tests, COUNT(tests));
}
