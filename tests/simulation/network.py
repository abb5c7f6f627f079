"""An actor's life on a network that loses, repeats, delays and reorders envelopes. The link layer is the real one."""

from planray.runtime.messaging.links import ReliableLinks

RESEND_DELAY = 0.2


class Actor:
    def __init__(self, sim, host, address):
        self.sim, self.host, self.address = sim, host, address
        self.post = ReliableLinks(address)
        self.alive = True
        self._flushing = False
        self._turn_at = None

    def turn(self, batch):
        """Act on all that has arrived."""

    def die(self):
        self.alive = False

    def later(self, delay, action, *args):
        self.sim.clock.after(delay, self._if_alive, action, args)

    def _if_alive(self, action, args):
        if self.alive:
            action(*args)

    def stir(self, delay=0):
        """Take a turn after `delay`, unless one comes sooner."""
        at = self.sim.clock.now + max(delay, 0)
        if self._turn_at is None or at < self._turn_at:
            self._turn_at = at
            self.later(delay, self._take_turn, at)

    def _take_turn(self, at):
        if self._turn_at == at:
            self._turn_at = None
            self.listen()

    def listen(self):
        self.turn(self.post.receive())
        self.flush_soon()

    def may_crash(self, moment):
        """Die here, now and then. Chance alone would seldom hit the narrow moments."""
        if self.sim.faults.strikes("crash"):
            self.host.kill(self, moment)
        return not self.alive

    def send(self, to, message):
        self.sim.note(self.address, message)
        self.post.send(to, message)
        self.flush_soon()

    def flush_soon(self):
        if self.post.due and not self._flushing:
            self._flushing = True
            self.later(0, self._flush)

    def _flush(self):
        self._flushing = False
        for envelope in self.post.take_envelopes():
            self._transmit(envelope)

    def _transmit(self, envelope):
        if self.post.in_flight(envelope.to) is not envelope:
            return
        faults, receiver = self.sim.faults, self.host.actors[envelope.to]
        if faults.strikes("lost envelope"):
            self.later(RESEND_DELAY, self._transmit, envelope)
            return
        for _ in range(1 + faults.strikes("repeated envelope")):
            receiver.later(faults.latency(), receiver._accept, self, envelope)

    def _accept(self, sender, envelope):
        self.post.accept(envelope)
        self.stir()
        if self.sim.faults.strikes("lost envelope"):
            sender.later(RESEND_DELAY, sender._transmit, envelope)
        else:
            sender.later(self.sim.faults.latency(), sender._acknowledged, envelope)

    def _acknowledged(self, envelope):
        self.post.acknowledge(envelope.to, envelope.number)
        self.flush_soon()
