"""The one error that users are meant to see."""


class UserError(ValueError):
    """A mistake that the user can correct. The message is one line that gives the cause, then the fix."""
