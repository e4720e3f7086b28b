"""The one error that users are meant to see."""


class UserError(ValueError):
    """A mistake that the user can put right. The message is one line: the cause, then the fix."""
