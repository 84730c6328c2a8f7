from google.colab import _message


class SecretNotFoundError(Exception): ...


class NotebookAccessError(Exception): ...


class TimeoutException(Exception): ...


def get(key):
    match _message.blocking_request("GetSecret", {"key": key}, timeout_sec=10):
        case None:
            raise TimeoutException(key)
        case {"exists": False}:
            raise SecretNotFoundError(key)
        case {"access": False}:
            raise NotebookAccessError(key)
        case reply:
            return reply["payload"]
