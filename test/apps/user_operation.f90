! Collectives from mpi_f08, with Fortran's types and an operation that does not commute.
module affine_maps
  use mpi_f08
  use, intrinsic :: iso_c_binding, only: c_ptr, c_f_pointer
  implicit none
contains
  ! A pair (a, b) is the map x -> a x + b. The lower rank's is applied first.
  subroutine compose(lower, upper, length, datatype)
    type(c_ptr), value :: lower, upper
    integer :: length
    type(MPI_Datatype) :: datatype
    integer, pointer :: first(:, :), second(:, :)
    if (datatype /= MPI_2INTEGER) error stop 'the operation got another type'
    call c_f_pointer(lower, first, [2, length])
    call c_f_pointer(upper, second, [2, length])
    second(2, :) = second(1, :) * first(2, :) + second(2, :)
    second(1, :) = second(1, :) * first(1, :)
  end subroutine
end module

program user_operation
  use affine_maps
  implicit none
  integer, parameter :: length = 20000
  integer :: rank, ranks, i
  integer, asynchronous :: own(2, length), composed(2, length)
  double precision :: best(2)
  complex :: total
  logical :: is_any
  type(MPI_Op) :: composition
  type(MPI_Request) :: request

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  call MPI_Op_create(compose, .false., composition)

  ! Each rank appends a decimal digit, so the result spells out the order.
  own(1, :) = 10
  own(2, :) = [(mod(rank + i, 10), i = 1, length)]
  call MPI_Allreduce(own, composed, length, MPI_2INTEGER, composition, MPI_COMM_WORLD)
  call check('allreduce', spells(ranks), composed(2, 1))
  composed = 0
  call MPI_Iscan(own, composed, length, MPI_2INTEGER, composition, MPI_COMM_WORLD, request)
  call MPI_Op_free(composition)
  call MPI_Wait(request, MPI_STATUS_IGNORE)
  call check('iscan', spells(rank + 1), composed(2, 1))

  best = [dble(-abs(rank - 1)), dble(rank)]
  call MPI_Allreduce(MPI_IN_PLACE, best, 1, MPI_2DOUBLE_PRECISION, MPI_MAXLOC, MPI_COMM_WORLD)
  call check('maxloc', nint(best(2)) == 1, nint(best(2)))
  call MPI_Allreduce(cmplx(rank, 1), total, 1, MPI_COMPLEX, MPI_SUM, MPI_COMM_WORLD)
  call check('complex', all(nint([total%re, total%im]) == [ranks * (ranks - 1) / 2, ranks]), &
             nint(total%re))
  call MPI_Allreduce(rank == ranks - 1, is_any, 1, MPI_LOGICAL, MPI_LOR, MPI_COMM_WORLD)
  call check('logical', is_any, merge(1, 0, is_any))
  call MPI_Finalize()

contains
  logical function spells(digits)
    integer, intent(in) :: digits
    integer :: element, digit
    spells = all([(composed(2, element) == &
                   sum([(mod(digit + element, 10) * 10**(digits - 1 - digit), digit = 0, digits - 1)]), &
                   element = 1, length)])
  end function

  subroutine check(name, is_right, answer)
    character(*), intent(in) :: name
    logical, intent(in) :: is_right
    integer, intent(in) :: answer
    if (.not. is_right) error stop name
    if (rank == 0) print '(a, a, 1x, i0)', 'answer ', name, answer
  end subroutine
end program
