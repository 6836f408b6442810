"""An SSH server on loopback that leads to a Docker engine, as `docker system dial-stdio` would."""

import contextlib
import select
import socket
import threading

import paramiko


class SshBridge(paramiko.ServerInterface):
    def __init__(self, home, engine_socket):
        self._engine_socket, self._transports = engine_socket, []
        self._host_key, self._user_key = paramiko.ECDSAKey.generate(), paramiko.ECDSAKey.generate()
        self._listener = socket.create_server(("127.0.0.1", 0))
        port = self._listener.getsockname()[1]
        self.address = f"ssh://user@127.0.0.1:{port}"
        (home / ".ssh").mkdir(parents=True)
        self._user_key.write_private_key_file(str(home / ".ssh/id_ecdsa"))
        known = f"[127.0.0.1]:{port} {self._host_key.get_name()} {self._host_key.get_base64()}\n"
        (home / ".ssh/known_hosts").write_text(known)
        threading.Thread(target=self._serve, daemon=True).start()

    def close(self):
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        for transport in self._transports:
            transport.close()

    def _serve(self):
        with contextlib.suppress(OSError):
            while True:
                self._transports.append(paramiko.Transport(self._listener.accept()[0]))
                self._transports[-1].add_server_key(self._host_key)
                self._transports[-1].start_server(threading.Event(), self)

    def get_allowed_auths(self, _):
        return "publickey"

    def check_auth_publickey(self, _, key):
        return paramiko.AUTH_SUCCESSFUL if key == self._user_key else paramiko.AUTH_FAILED

    def check_channel_request(self, *_):
        return paramiko.OPEN_SUCCEEDED

    def check_channel_exec_request(self, channel, _):
        threading.Thread(target=self._relay, args=(channel,), daemon=True).start()
        return True

    def _relay(self, channel):
        with contextlib.suppress(OSError, EOFError), channel, socket.socket(socket.AF_UNIX) as engine:
            engine.connect(self._engine_socket)
            while True:
                for source in select.select([channel, engine], [], [])[0]:
                    if not (data := source.recv(2**16)):
                        return
                    (engine if source is channel else channel).sendall(data)
