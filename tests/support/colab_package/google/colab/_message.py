import itertools

from IPython import get_ipython

_ids = itertools.count(1)


def blocking_request(request_type, request="", timeout_sec=5):
    """The request goes out on IOPub, and the page answers on stdin. None if it does not."""
    kernel = get_ipython().kernel
    metadata = {"colab_request_type": request_type, "colab_msg_id": next(_ids)}
    kernel.session.send(kernel.iopub_socket, "colab_request", {"request": request}, metadata=metadata)
    if not kernel.stdin_socket.poll(1000 * timeout_sec):
        return None
    return kernel.session.recv(kernel.stdin_socket)[1]["content"]["value"]["data"]
