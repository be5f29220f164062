"""The server's side of one HTTP/2 connection."""

import asyncio
from contextlib import suppress

from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.events import RequestReceived
from h2.exceptions import H2Error


class Http2Connection:
    def __init__(self, reader, writer, answer):
        self._reader, self._writer, self._answer = reader, writer, answer
        self._h2 = H2Connection(H2Configuration(client_side=False, header_encoding="latin-1"))

    async def serve(self):
        self._h2.initiate_connection()
        streams = []
        try:
            while data := await self._reader.read(65536):
                for event in self._h2.receive_data(data):
                    if isinstance(event, RequestReceived):
                        answer = self._answer(dict(event.headers))
                        streams.append(asyncio.create_task(self._send(event.stream_id, answer)))
                self._flush()
        except H2Error:
            pass
        finally:
            for stream in streams:
                stream.cancel()

    async def _send(self, stream, answer):
        await asyncio.sleep(answer.after)
        body = answer.body.encode() if isinstance(answer.body, str) else answer.body
        headers = [(name.lower(), str(value)) for name, value in answer.headers.items()]
        with suppress(H2Error):  # the client may have given up
            self._h2.send_headers(stream, [(":status", str(answer.status)), *headers])
            while body := body or (b"# more\n" * 2000 if answer.endless else b""):
                size = min(self._h2.local_flow_control_window(stream), 16384)
                self._h2.send_data(stream, body[:size])
                body = body[size:]
                self._flush()
                await asyncio.sleep(0.002)
            self._h2.end_stream(stream)
            self._flush()

    def _flush(self):
        self._writer.write(self._h2.data_to_send())
