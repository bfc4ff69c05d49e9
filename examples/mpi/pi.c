/* Each rank integrates its own slices of 4 / (1 + x * x). */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv) {
    const int slices = 1000000;
    int rank, size;
    double part = 0, pi;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int i = rank; i < slices; i += size) {
        double x = (i + 0.5) / slices;
        part += 4 / (1 + x * x) / slices;
    }
    MPI_Reduce(&part, &pi, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0) printf("%d ranks make pi %.6f\n", size, pi);
    return MPI_Finalize();
}
