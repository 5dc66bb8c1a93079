/* Prints its arguments, some of its environment, and whether it has the device. */
#include "check.h"

int main(int argc, char **argv)
{
	for (int i = 1; i < argc; i++)
		printf("%s ", argv[i]);
	printf("%s on %s: ", getenv("ONLY") ?: "nothing", getenv("IBKIT_FABRIC") ?: "no fabric");
	puts(open("/dev/infiniband/uverbs1", O_RDWR) < 0 ? "no device" : "soft1");
	return 0;
}
