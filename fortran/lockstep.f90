! The module `lockstep` trains and predicts from a program's arrays.
!
! Examples lie along an array's last axis, and the other axes are the reverse of the job's. So
! `x(16, n)` is n examples of the shape `[16]`, and `x(3, 8, n)` is n of the shape `[8, 3]`. Calls are
! collective over the trainer's communicator unless they say otherwise.
module lockstep
    use, intrinsic :: iso_c_binding
    implicit none
    private
    public :: lk_ok, lk_invalid, lk_failed, lk_no_memory, lk_message
    public :: lk_trainer, lk_open, lk_open_checkpoint, lk_close
    public :: lk_give, lk_step, lk_predict, lk_save, lk_resume

    ! What the functions return: success; bad arguments, job or data; valid input whose work could
    ! not be done; and too little memory. After a failure, `lk_message()` gives the cause.
    integer, parameter :: lk_ok = 0, lk_invalid = 1, lk_failed = 2, lk_no_memory = 3
    integer(c_int), parameter :: f32 = 0, f64 = 1, i32 = 3, c_order = 0

    type, bind(c) :: c_shape
        integer(c_int) :: rank = 0
        integer(c_int64_t) :: dims(8) = 0
    end type

    type, bind(c) :: c_examples
        type(c_ptr) :: field, values
    end type

    ! lk_run_options of lockstep/trainer.h, member for member.
    type, bind(c) :: c_run_options
        type(c_ptr) :: folder = c_null_ptr, init = c_null_ptr
        logical(c_bool) :: init_partial = .false.
        type(c_ptr) :: resume = c_null_ptr
        logical(c_bool) :: stop = .false.
        integer(c_int64_t) :: stop_at_step = 0
        type(c_funptr) :: profile = c_null_funptr
        type(c_ptr) :: context = c_null_ptr, trace = c_null_ptr, interrupt = c_null_ptr
        real(c_double) :: time_limit = 0
        type(c_ptr) :: init_unused = c_null_ptr
        integer(c_int) :: init_unused_count = 0
    end type

    ! A model, its training state and the next batch. Release it with `lk_close`.
    type :: lk_trainer
        private
        type(c_ptr) :: world = c_null_ptr, trainer = c_null_ptr, workspace = c_null_ptr
        type(c_examples), allocatable :: batch(:)
    end type

    interface
        type(c_ptr) function error_message() bind(c, name="lk_error_message")
            import
        end function
        integer(c_size_t) function strlen(text) bind(c)
            import
            type(c_ptr), value :: text
        end function
        integer(c_int) function world_from_mpi(communicator, world) bind(c, name="lk_world_from_mpi")
            import
            integer(c_int), value :: communicator
            type(c_ptr) :: world
        end function
        integer(c_int) function world_alone(world) bind(c, name="lk_world_alone")
            import
            type(c_ptr) :: world
        end function
        integer(c_int) function for_run(world, resources, path, settings, count, options, trainer) &
            bind(c, name="lk_trainer_for_run")
            import
            type(c_ptr), value :: world, resources, settings
            character(kind=c_char) :: path(*)
            integer(c_int), value :: count
            type(c_run_options), optional :: options
            type(c_ptr) :: trainer
        end function
        integer(c_int) function from_checkpoint(world, resources, path, trainer) &
            bind(c, name="lk_trainer_from_checkpoint")
            import
            type(c_ptr), value :: world, resources
            character(kind=c_char) :: path(*)
            type(c_ptr) :: trainer
        end function
        integer(c_int) function step(trainer, batch, count, loss) bind(c, name="lk_trainer_step")
            import
            type(c_ptr), value :: trainer
            type(c_examples) :: batch(*)
            integer(c_int), value :: count
            real(c_double) :: loss
        end function
        type(c_ptr) function apply(trainer, workspace, batch, count, layer) &
            bind(c, name="lk_trainer_apply")
            import
            type(c_ptr), value :: trainer, workspace, layer
            type(c_examples) :: batch(*)
            integer(c_int), value :: count
        end function
        integer(c_int) function workspace_create(threads, workspace) bind(c, name="lk_workspace_create")
            import
            integer(c_int), value :: threads
            type(c_ptr) :: workspace
        end function
        type(c_ptr) function wrap(workspace, data, dtype, shape, layout) bind(c, name="lk_tensor_wrap")
            import
            type(c_ptr), value :: workspace, data
            integer(c_int), value :: dtype, layout
            type(c_shape), value :: shape
        end function
        type(c_ptr) function strings(workspace, list, shape) bind(c, name="lk_tensor_strings")
            import
            type(c_ptr), value :: workspace
            type(c_ptr) :: list(*)
            type(c_shape), value :: shape
        end function
        type(c_shape) function shape_of(x) bind(c, name="lk_tensor_shape")
            import
            type(c_ptr), value :: x
        end function
        type(c_ptr) function reshaped(workspace, x, shape) bind(c, name="lk_tensor_reshape")
            import
            type(c_ptr), value :: workspace, x
            type(c_shape), value :: shape
        end function
        type(c_ptr) function copy(workspace, x) bind(c, name="lk_tensor_copy")
            import
            type(c_ptr), value :: workspace, x
        end function
        type(c_ptr) function assign(workspace, to, x) bind(c, name="lk_tensor_assign")
            import
            type(c_ptr), value :: workspace, to, x
        end function
        type(c_ptr) function data_of(x) bind(c, name="lk_tensor_data")
            import
            type(c_ptr), value :: x
        end function
        integer(c_int) function trainer_save(trainer, path) bind(c, name="lk_trainer_save")
            import
            type(c_ptr), value :: trainer
            character(kind=c_char) :: path(*)
        end function
        integer(c_int) function trainer_resume(trainer, path) bind(c, name="lk_trainer_resume")
            import
            type(c_ptr), value :: trainer
            character(kind=c_char) :: path(*)
        end function
        integer(c_int) function enter(workspace) bind(c, name="lk_workspace_enter")
            import
            type(c_ptr), value :: workspace
        end function
        integer(c_int) function leave(workspace) bind(c, name="lk_workspace_leave")
            import
            type(c_ptr), value :: workspace
        end function
        integer(c_int) function workspace_status(workspace) bind(c, name="lk_workspace_status")
            import
            type(c_ptr), value :: workspace
        end function
        subroutine workspace_free(handle) bind(c, name="lk_workspace_free")
            import
            type(c_ptr), value :: handle
        end subroutine
        subroutine trainer_free(handle) bind(c, name="lk_trainer_free")
            import
            type(c_ptr), value :: handle
        end subroutine
        subroutine world_close(handle) bind(c, name="lk_world_close")
            import
            type(c_ptr), value :: handle
        end subroutine
    end interface

    ! Copies a field's examples into the batch of the next step or prediction. Not collective. If it
    ! fails, that step or prediction returns the failure.
    interface lk_give
        module procedure give_f32, give_f64, give_i32
    end interface

    ! Fills `y` with the last layer's output for the batch, and empties the batch. The batch needs only
    ! the fields that the output depends on. Axes of size 1 may be left out of `y`. Not collective.
    interface lk_predict
        module procedure predict_f32, predict_f64
    end interface

contains

    ! Returns the cause of this thread's last failure. Not collective.
    function lk_message() result(text)
        character(:), allocatable :: text
        character(kind=c_char), pointer :: letters(:)
        call c_f_pointer(error_message(), letters, [strlen(error_message())])
        allocate (character(size(letters)) :: text)
        text = transfer(letters, text)
    end function

    integer function begin(t, communicator) result(status)
        type(lk_trainer), intent(inout) :: t
        integer, intent(in), optional :: communicator
        allocate (t%batch(0))
        if (present(communicator)) then
            status = world_from_mpi(communicator, t%world)
        else
            status = world_alone(t%world)
        end if
        if (status == lk_ok) status = workspace_create(1, t%workspace)
        if (status == lk_ok) status = enter(t%workspace)
    end function

    ! Creates a trainer from a job file, whose fields have a `shape` instead of a source. Without a
    ! communicator it uses no MPI. Under `mpi_f08`, pass `comm%mpi_val`.
    !
    ! With `resume`, it also loads that checkpoint as `lk_resume` does. If Lockstep 0.1 started the
    ! checkpoint's run, the job then keeps the meaning that it had in 0.1.
    integer function lk_open(t, job, communicator, resume) result(status)
        type(lk_trainer), intent(out) :: t
        character(*), intent(in) :: job
        integer, intent(in), optional :: communicator
        character(*), intent(in), optional :: resume
        character(:, kind=c_char), allocatable, target :: checkpoint
        type(c_run_options), allocatable :: options ! C gets NULL while it is not allocated
        if (present(resume)) then
            checkpoint = trim(resume)//c_null_char
            options = c_run_options(resume=c_loc(checkpoint))
        end if
        status = begin(t, communicator)
        if (status == lk_ok) &
            status = for_run(t%world, c_null_ptr, trim(job)//c_null_char, c_null_ptr, 0, options, t%trainer)
        if (status == lk_ok .and. present(resume)) status = lk_resume(t, resume)
    end function

    ! Opens a checkpoint for predicting, in this process alone and without MPI.
    integer function lk_open_checkpoint(t, path) result(status)
        type(lk_trainer), intent(out) :: t
        character(*), intent(in) :: path
        status = begin(t)
        if (status == lk_ok) status = from_checkpoint(t%world, c_null_ptr, trim(path)//c_null_char, t%trainer)
    end function

    ! Frees a trainer. Call it before `MPI_Finalize`.
    subroutine lk_close(t)
        type(lk_trainer), intent(inout) :: t
        call trainer_free(t%trainer)
        call workspace_free(t%workspace)
        call world_close(t%world)
        t = lk_trainer()
    end subroutine

    type(c_shape) function reversed(extents)
        integer, intent(in) :: extents(:)
        reversed%rank = size(extents)
        if (size(extents) <= 8) reversed%dims(:size(extents)) = extents(size(extents):1:-1)
    end function

    ! A failure shows at the next step, which the other ranks can then learn of.
    subroutine give(t, field, data, dtype, extents)
        type(lk_trainer), intent(inout) :: t
        character(*), intent(in) :: field
        type(c_ptr), intent(in) :: data
        integer(c_int), intent(in) :: dtype
        integer, intent(in) :: extents(:)
        character(len=len_trim(field) + 1, kind=c_char), target :: name
        type(c_ptr), pointer :: kept
        type(c_ptr) :: names, values
        name = trim(field)//c_null_char
        names = data_of(strings(t%workspace, [c_loc(name)], c_shape()))
        if (.not. c_associated(names)) return
        call c_f_pointer(names, kept)
        values = copy(t%workspace, wrap(t%workspace, data, dtype, reversed(extents), c_order))
        t%batch = [t%batch, c_examples(kept, values)]
    end subroutine

    subroutine give_f32(t, field, x)
        type(lk_trainer), intent(inout) :: t
        character(*), intent(in) :: field
        real(c_float), intent(in), contiguous, target :: x(..)
        call give(t, field, c_loc(x), f32, shape(x))
    end subroutine

    subroutine give_f64(t, field, x)
        type(lk_trainer), intent(inout) :: t
        character(*), intent(in) :: field
        real(c_double), intent(in), contiguous, target :: x(..)
        call give(t, field, c_loc(x), f64, shape(x))
    end subroutine

    subroutine give_i32(t, field, x)
        type(lk_trainer), intent(inout) :: t
        character(*), intent(in) :: field
        integer(c_int32_t), intent(in), contiguous, target :: x(..)
        call give(t, field, c_loc(x), i32, shape(x))
    end subroutine

    subroutine end_batch(t, status)
        type(lk_trainer), intent(inout) :: t
        integer, intent(inout) :: status
        integer :: noted
        if (.not. c_associated(t%workspace)) return
        noted = workspace_status(t%workspace)
        if (status == lk_ok) status = noted
        noted = leave(t%workspace)
        noted = enter(t%workspace)
        t%batch = t%batch(:0)
    end subroutine

    ! Makes one optimizer step on the batches of all ranks, and empties the batch. A rank may have no
    ! examples. If no rank has any, no step is made and `loss` is NaN. A failed step changes nothing.
    integer function lk_step(t, loss) result(status)
        type(lk_trainer), intent(inout) :: t
        real(c_double), intent(out) :: loss
        if (.not. allocated(t%batch)) allocate (t%batch(0))
        status = step(t%trainer, t%batch, size(t%batch), loss)
        call end_batch(t, status)
    end function

    ! As many elements, but along other axes, apart from those of size 1.
    logical function is_rearranged(a, b)
        type(c_shape), intent(in) :: a, b
        associate (x => pack(a%dims(:a%rank), a%dims(:a%rank) /= 1), &
                   y => pack(b%dims(:b%rank), b%dims(:b%rank) /= 1))
            is_rearranged = product(x) == product(y)
            if (is_rearranged .and. size(x) == size(y)) is_rearranged = any(x /= y)
        end associate
    end function

    integer function predict(t, data, dtype, extents) result(status)
        type(lk_trainer), intent(inout) :: t
        type(c_ptr), intent(in) :: data
        integer(c_int), intent(in) :: dtype
        integer, intent(in) :: extents(:)
        type(c_ptr) :: output
        if (.not. allocated(t%batch)) allocate (t%batch(0))
        output = apply(t%trainer, t%workspace, t%batch, size(t%batch), c_null_ptr)
        status = lk_invalid
        if (.not. c_associated(t%workspace)) return ! with the message that the trainer is not open
        ! Left as it is, an output whose axes differ is refused by the assignment.
        if (c_associated(output)) then
            if (.not. is_rearranged(shape_of(output), reversed(extents))) &
                output = reshaped(t%workspace, output, reversed(extents))
        end if
        output = assign(t%workspace, wrap(t%workspace, data, dtype, reversed(extents), c_order), output)
        status = workspace_status(t%workspace)
        call end_batch(t, status)
    end function

    integer function predict_f32(t, y) result(status)
        type(lk_trainer), intent(inout) :: t
        real(c_float), intent(out), contiguous, target :: y(..)
        status = predict(t, c_loc(y), f32, shape(y))
    end function

    integer function predict_f64(t, y) result(status)
        type(lk_trainer), intent(inout) :: t
        real(c_double), intent(out), contiguous, target :: y(..)
        status = predict(t, c_loc(y), f64, shape(y))
    end function

    ! Writes the whole training state to a checkpoint.
    integer function lk_save(t, path)
        type(lk_trainer), intent(inout) :: t
        character(*), intent(in) :: path
        lk_save = trainer_save(t%trainer, trim(path)//c_null_char)
    end function

    ! Loads the whole training state from a checkpoint. The job may have changed, as long as it has
    ! the same parameters. For a checkpoint of Lockstep 0.1, use the `resume` of `lk_open` instead.
    integer function lk_resume(t, path)
        type(lk_trainer), intent(inout) :: t
        character(*), intent(in) :: path
        lk_resume = trainer_resume(t%trainer, trim(path)//c_null_char)
    end function
end module
