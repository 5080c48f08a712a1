"""The process that touches the device. A fault in a kernel ends this process and no other."""

from kernel_pipeline.measure.backends import load_backend
from kernel_pipeline.measure.messages import Check, Failure, Open, Prepare, Probe, Time
from kernel_pipeline.measure.worker.operands import Operands
from kernel_pipeline.measure.worker.process import serve
from kernel_pipeline.measure.worker.timing import time_in_turns

Request = Probe | Open | Prepare | Check | Time


class Worker:
    def handle(self, request: Request) -> object:
        try:
            return self._handle(request)
        except MemoryError:
            raise Failure("launch", "the host is out of memory") from None
        except (ImportError, OSError, RuntimeError) as error:  # a binding or library is missing
            raise Failure("launch", " ".join(str(error).split())[:1000]) from None

    def _handle(self, request: Request) -> object:
        match request:
            case Probe():
                return load_backend(request.driver).cards()
            case Open():
                self._backend = load_backend(request.card.driver)
                self._backend.open(request.card.index, request.flush_bytes)
                self._operands = Operands(self._backend)
            case Prepare():
                self._operands.prepare(request)
            case Check():
                self._operands.check(request.plan)
            case Time():
                calls = [self._operands.bind(plan) for plan in request.plans]
                return time_in_turns(self._backend.time, calls, request.timing)
        return None


if __name__ == "__main__":
    serve(Request, Worker().handle)
