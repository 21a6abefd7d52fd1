! Solves the heat equation on a ring, and meanwhile trains a surrogate of the solver's step.
!
!     mpirun -n 4 heat_fortran heat.yaml
program heat
    use, intrinsic :: iso_fortran_env, only: error_unit, real64
    use lockstep
    use mpi
    implicit none
    integer, parameter :: cells = 256, steps = 3000, steps_between_stirs = 5
    real(real64), allocatable :: u(:), stencils(:, :), changes(:), predicted(:)
    real(real64) :: loss, worst
    type(lk_trainer) :: trainer
    character(4096) :: job
    integer :: rank, ranks, first, n, step, i, ierror

    call MPI_Init(ierror)
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierror)
    call MPI_Comm_size(MPI_COMM_WORLD, ranks, ierror)
    first = cells*rank/ranks
    n = cells*(rank + 1)/ranks - first
    allocate (u(0:n + 1), predicted(n))
    job = "heat.yaml"
    if (command_argument_count() > 0) call get_command_argument(1, job)
    call check(lk_open(trainer, job, MPI_COMM_WORLD))

    do step = 0, steps
        if (mod(step, steps_between_stirs) == 0) then
            u(1:n) = [(sin(real(i, real64)*(i + step)), i=first, first + n - 1)]
        end if
        call exchange_edges()
        stencils = reshape([(u(i - 1:i + 1), i=1, n)], [3, n])
        changes = 0.2_real64*(u(0:n - 1) - 2*u(1:n) + u(2:n + 1))
        u(1:n) = u(1:n) + changes
        call lk_give(trainer, "stencil", stencils)
        if (step == steps) exit ! the last stirring is kept for the test below
        call lk_give(trainer, "change", changes)
        call check(lk_step(trainer, loss))
    end do

    call check(lk_predict(trainer, predicted))
    call MPI_Reduce(maxval(abs(predicted - changes)), worst, 1, MPI_DOUBLE_PRECISION, MPI_MAX, 0, &
                    MPI_COMM_WORLD, ierror)
    if (rank == 0) print "(a, f8.6)", "largest error ", worst
    call check(lk_save(trainer, "heat.h5"))
    call lk_close(trainer)
    call MPI_Finalize(ierror)

contains

    subroutine check(status)
        integer, intent(in) :: status
        if (status == lk_ok) return
        write (error_unit, "(2a)") "heat: ", lk_message()
        call MPI_Abort(MPI_COMM_WORLD, 1, ierror)
    end subroutine

    subroutine exchange_edges()
        integer :: left, right
        left = modulo(rank - 1, ranks)
        right = modulo(rank + 1, ranks)
        call MPI_Sendrecv(u(1), 1, MPI_DOUBLE_PRECISION, left, 0, u(n + 1), 1, MPI_DOUBLE_PRECISION, &
                          right, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE, ierror)
        call MPI_Sendrecv(u(n), 1, MPI_DOUBLE_PRECISION, right, 0, u(0), 1, MPI_DOUBLE_PRECISION, &
                          left, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE, ierror)
    end subroutine
end program
