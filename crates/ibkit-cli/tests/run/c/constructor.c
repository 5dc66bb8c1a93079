/* A library that keeps a device open for as long as it is loaded, as libibat does. */
#include <fcntl.h>
#include <unistd.h>

int device;

__attribute__((constructor)) static void load(void)
{
	device = open("/dev/infiniband/uat", O_RDWR);
}

__attribute__((destructor)) static void unload(void)
{
	close(device);
}
