! Each blocking collective once, from the mpi module, or with -DF08 from mpi_f08. Word i of rank r's
! input is 100 r + i, and vectors lay their blocks of one word out backwards.
#ifdef F08
#define HANDLE(kind) type(kind)
#else
#define HANDLE(kind) integer
#endif
program all_collectives
#ifdef F08
  use mpi_f08
#else
  use mpi
#endif
  implicit none
  integer :: rank, ranks, last, level, error, i
  integer, allocatable :: input(:), ones(:), up(:), down(:)
  integer, allocatable, volatile :: output(:)
  integer(MPI_ADDRESS_KIND) :: address(1)
  integer(MPI_ADDRESS_KIND), allocatable :: addresses(:)
  HANDLE(MPI_Comm) :: comm, graph
  HANDLE(MPI_Datatype) :: absolute
  HANDLE(MPI_Datatype), allocatable :: types(:)
  HANDLE(MPI_Info) :: info

#ifdef F08
  call MPI_Init_thread(MPI_THREAD_FUNNELED, level)
  if (level < MPI_THREAD_FUNNELED) error stop 'thread level'
#else
  call MPI_Init(level)
  if (level /= MPI_SUCCESS) error stop 'init'
#endif
  comm = MPI_COMM_WORLD
  call MPI_Comm_rank(comm, rank, error)
  call MPI_Comm_size(comm, ranks, error)
  last = ranks - 1
  up = [(i, i = 0, last)]
  down = last - up
  ones = up * 0 + 1
  input = 100 * rank + up
  output = -ones
  addresses = 4 * down
  types = [(MPI_INTEGER, i = 0, last)]

  error = -1
  call MPI_Barrier(comm, error)
  call check('barrier', .false., up)
  if (rank == last) output = input
  call MPI_Get_address(output(1), address(1), error)
  call MPI_Type_create_hindexed(1, [ranks], address, MPI_INTEGER, absolute, error)
  call MPI_Type_commit(absolute, error)
  call MPI_Bcast(MPI_BOTTOM, 1, absolute, last, comm, error)
  call check('bcast', .true., 100 * last + up)
  call MPI_Type_free(absolute, error)
  call MPI_Reduce(input, output, ranks, MPI_INTEGER, MPI_SUM, last, comm, error)
  call check('reduce', rank == last, sums(ranks, up))
  output(:) = input
  call MPI_Allreduce(MPI_IN_PLACE, output, ranks, MPI_INTEGER, MPI_SUM, comm, error)
  call check('allreduce', .true., sums(ranks, up))
  call MPI_Gather(input, 1, MPI_INTEGER, output, 1, MPI_INTEGER, last, comm, error)
  call check('gather', rank == last, 100 * up)
  call MPI_Gatherv(input, 1, MPI_INTEGER, output, ones, down, MPI_INTEGER, last, comm, error)
  call check('gatherv', rank == last, 100 * down)
  call MPI_Scatter(input, 1, MPI_INTEGER, output, 1, MPI_INTEGER, last, comm, error)
  call check('scatter', .true., [100 * last + rank])
  call MPI_Scatterv(input, ones, down, MPI_INTEGER, output, 1, MPI_INTEGER, last, comm, error)
  call check('scatterv', .true., [101 * last - rank])
  call MPI_Allgather(input, 1, MPI_INTEGER, output, 1, MPI_INTEGER, comm, error)
  call check('allgather', .true., 100 * up)
  call MPI_Allgatherv(input, 1, MPI_INTEGER, output, ones, down, MPI_INTEGER, comm, error)
  call check('allgatherv', .true., 100 * down)
  call MPI_Alltoall(input, 1, MPI_INTEGER, output, 1, MPI_INTEGER, comm, error)
  call check('alltoall', .true., 100 * up + rank)
  call MPI_Alltoallv(input, ones, down, MPI_INTEGER, output, ones, down, MPI_INTEGER, comm, error)
  call check('alltoallv', .true., 100 * down + last - rank)
  call MPI_Alltoallw(input, ones, 4 * down, types, output, ones, 4 * down, types, comm, error)
  call check('alltoallw', .true., 100 * down + last - rank)
  call MPI_Reduce_scatter(input, output, ones, MPI_INTEGER, MPI_SUM, comm, error)
  call check('reduce_scatter', .true., sums(ranks, [rank]))
  call MPI_Reduce_scatter_block(input, output, 1, MPI_INTEGER, MPI_SUM, comm, error)
  call check('reduce_scatter_block', .true., sums(ranks, [rank]))
  call MPI_Scan(input, output, ranks, MPI_INTEGER, MPI_SUM, comm, error)
  call check('scan', .true., sums(rank + 1, up))
  call MPI_Exscan(input, output, ranks, MPI_INTEGER, MPI_SUM, comm, error)
  call check('exscan', rank > 0, sums(rank, up))

  call MPI_Dist_graph_create_adjacent(comm, ranks, up, ones, ranks, up, ones, MPI_INFO_NULL, &
                                      .false., graph, error)
  call MPI_Neighbor_allgather(input, 1, MPI_INTEGER, output, 1, MPI_INTEGER, graph, error)
  call check('neighbor_allgather', .true., 100 * up)
  call MPI_Neighbor_allgatherv(input, 1, MPI_INTEGER, output, ones, down, MPI_INTEGER, graph, error)
  call check('neighbor_allgatherv', .true., 100 * down)
  call MPI_Neighbor_alltoall(input, 1, MPI_INTEGER, output, 1, MPI_INTEGER, graph, error)
  call check('neighbor_alltoall', .true., 100 * up + rank)
  call MPI_Neighbor_alltoallv(input, ones, down, MPI_INTEGER, output, ones, down, MPI_INTEGER, &
                              graph, error)
  call check('neighbor_alltoallv', .true., 100 * down + last - rank)
  call MPI_Neighbor_alltoallw(input, ones, addresses, types, output, ones, addresses, types, &
                              graph, error)
  call check('neighbor_alltoallw', .true., 100 * down + last - rank)
  call MPI_Comm_free(graph, error)

  ! The report must not show this barrier.
  call MPI_Info_create(info, error)
  call MPI_Info_set(info, 'qpchain_enable', 'false', error)
  call MPI_Comm_dup_with_info(MPI_COMM_WORLD, info, comm, error)
  call MPI_Comm_set_info(comm, info, error)
  call MPI_Barrier(comm, error)
  call MPI_Comm_free(comm, error)
  call MPI_Info_free(info, error)
  call MPI_Finalize(error)

contains
  function sums(count, words)
    integer, intent(in) :: count, words(:)
    integer :: sums(size(words))
    sums = 50 * count * (count - 1) + count * words
  end function

  subroutine check(name, has_result, wanted)
    character(*), intent(in) :: name
    logical, intent(in) :: has_result
    integer, intent(in) :: wanted(:)
    if (error /= MPI_SUCCESS) error stop name
    if (has_result .and. any(output(:size(wanted)) /= wanted)) error stop name
    output(:) = -1
    error = -1
  end subroutine
end program
