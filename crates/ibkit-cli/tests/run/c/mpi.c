/* Point-to-point, collective and one-sided calls between all ranks, with every value checked. */
#include "check.h"

#include <mpi.h>

/* In ints: from what goes inline to what takes a rendezvous. */
static const int sizes[] = { 1, 7, 100, 3000, 300000 };
#define LARGEST 300000

static int rank, ranks, left, right, *out, *in;

static int value(int from, int to, int index)
{
	return from * 1000003 + to * 10007 + index * 7 + 1;
}

static void fill(int *values, int from, int to, int count)
{
	for (int i = 0; i < count; i++)
		values[i] = value(from, to, i);
}

static void verify(const int *values, int from, int to, int count)
{
	for (int i = 0; i < count; i++)
		CHECK(values[i] == value(from, to, i));
}

static void point_to_point(int count)
{
	MPI_Request requests[2 * ranks];

	for (int peer = 0; peer < ranks; peer++) {
		fill(out + peer * count, rank, peer, count);
		MPI_Isend(out + peer * count, count, MPI_INT, peer, 0, MPI_COMM_WORLD, &requests[peer]);
	}
	for (int peer = 0; peer < ranks; peer++)
		MPI_Irecv(in + peer * count, count, MPI_INT, peer, 0, MPI_COMM_WORLD,
			  &requests[ranks + peer]);
	MPI_Waitall(2 * ranks, requests, MPI_STATUSES_IGNORE);
	for (int peer = 0; peer < ranks; peer++)
		verify(in + peer * count, peer, rank, count);
}

static void collectives(int count)
{
	for (int peer = 0; peer < ranks; peer++)
		fill(out + peer * count, rank, peer, count);
	MPI_Alltoall(out, count, MPI_INT, in, count, MPI_INT, MPI_COMM_WORLD);
	for (int peer = 0; peer < ranks; peer++)
		verify(in + peer * count, peer, rank, count);

	MPI_Allreduce(out, in, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	for (int i = 0; i < count; i++) {
		for (int peer = 0; peer < ranks; peer++)
			in[i] -= value(peer, 0, i);
		CHECK(!in[i]);
	}

	MPI_Bcast(out, count, MPI_INT, ranks - 1, MPI_COMM_WORLD);
	verify(out, ranks - 1, 0, count);
}

static void puts_and_gets(int count)
{
	MPI_Win window;

	MPI_Win_create(in, count * sizeof(int), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &window);
	fill(out, rank, right, count);
	MPI_Win_fence(0, window);
	MPI_Put(out, count, MPI_INT, right, 0, count, MPI_INT, window);
	MPI_Win_fence(0, window);
	verify(in, left, rank, count);
	MPI_Get(out, count, MPI_INT, left, 0, count, MPI_INT, window);
	MPI_Win_fence(0, window);
	verify(out, (left + ranks - 1) % ranks, left, count);
	MPI_Win_free(&window);
}

/* Each rank takes tickets from a counter of rank 0's. No ticket may be given out twice. */
static void atomics(void)
{
	enum { TICKETS = 5 };
	static int64_t counter;
	int64_t one = 1, ticket, taken = 0, all;
	MPI_Win window;

	MPI_Win_create(&counter, sizeof(counter), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
	MPI_Win_lock_all(0, window);
	for (int i = 0; i < TICKETS; i++) {
		MPI_Fetch_and_op(&one, &ticket, MPI_INT64_T, 0, 0, MPI_SUM, window);
		MPI_Win_flush(0, window);
		taken += one << ticket;
	}
	MPI_Win_unlock_all(window);
	MPI_Allreduce(&taken, &all, 1, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
	CHECK(all == (one << ranks * TICKETS) - 1);
	MPI_Win_free(&window);
}

int main(int argc, char **argv)
{
	void (*parts[])(int) = { point_to_point, collectives, puts_and_gets };

	/* By default, an MPI call that fails ends the job. */
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	left = (rank + ranks - 1) % ranks;
	right = (rank + 1) % ranks;
	CHECK((out = calloc(ranks * LARGEST, sizeof(int))) && (in = calloc(ranks * LARGEST, sizeof(int))));
	for (size_t part = 0; part < COUNT(parts); part++) {
		for (size_t size = 0; size < COUNT(sizes); size++) {
			memset(in, 0, ranks * sizes[size] * sizeof(int));
			parts[part](sizes[size]);
		}
	}
	atomics();
	printf("rank %d of %d is verified\n", rank, ranks);
	return MPI_Finalize();
}
