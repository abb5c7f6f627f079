"""A schedule that every runtime's shipped ticker fires, and the checks on its firings."""

from planray.contracts.schedules import ScheduleSettings
from planray.control import schedules
from planray.control.plane import RunRequest
from planray.runtime.journal.schedules import ScheduleRow
from planray.runtime.scheduling.firings import nominal
from simulation.broken import FIRING, require
from simulation.loop import START
from simulation.plans import Author

SHARE = 0.15
"""Of the seeds with plans, so many have a schedule."""
NAME = "often"


class Scheduled:
    def __init__(self, sim):
        self.sim, random = sim, sim.random
        self._wanted = ScheduleSettings(
            cron=f"*/{random.choice([2, 3])} * * * * *",
            overlap=random.choice(["skip", "queue", "allow"]),
            catch_up=random.choice([0, 4]),
            plan=Author(random, sim.fresh("p"), may_nest=False).plan(most=2),
        )
        self._shown = None
        """The schedule as it is stored."""
        self._fired = {}
        """The runs that it has started, by their nominal times."""
        self._latest = 0
        """The latest time that any runtime's clock has shown."""
        self._was_paused = False

    def ticker(self, plane):
        async def start(schedule, id, inputs):
            request = RunRequest(None, inputs, schedule.principal, review=False)
            admitted = plane.admission.validated(schedule.plan, inputs)
            await plane.submit(id, admitted, request, served=bool(self.sim.fleet))

        async def find(tenant, id):
            return id if await plane.journal.index.has(id) else None

        return schedules.Ticker(plane.journal, lambda schedule: True, start, find)

    def attend(self):
        """A person gives the schedule, now and then gives it again or pauses it, and pauses it for good at the end."""
        sim, shown = self.sim, self._shown
        if any(errand.kind == "schedule" for errand in sim.people.errands()):
            return
        if sim.faults.stopped:
            if shown and not shown.paused:
                self._pause(True)
        elif not shown or sim.random.random() < 0.05:
            sim.people.start("schedule", NAME, sim.runtime, self._put)
        elif sim.random.random() < (0.5 if shown.paused else 0.03):
            self._pause(not shown.paused)

    async def _put(self, runtime):
        plane = runtime.plane
        admitted = plane.admission.plan(self._wanted.plan, [schedules.SCHEDULED_AT])
        await schedules.put(plane.journal, await plane.checked_schedule(NAME, self._wanted, admitted, None, "server"))

    def _pause(self, paused):
        tenant = self.sim.settings.principal.tenant
        self.sim.people.start(
            "schedule",
            NAME,
            self.sim.runtime,
            lambda runtime: schedules.pause(runtime.plane.journal, tenant, NAME, paused),
        )

    @property
    def may_fire(self):
        return bool(self._shown and not self._shown.paused)

    def note_clocks(self):
        """Call it before a clock jumps."""
        ahead = max(runtime.machine.skew for runtime in self.sim.runtimes)
        self._latest = max(self._latest, START + self.sim.now + ahead)

    def look(self):
        """Catch up with a write. A firing leaves the queue only when its run is stored, or at a pause."""
        for row in self.sim.journal.sqlite.execute("SELECT tenant, name, revision, state FROM schedules"):
            before, now = self._shown, ScheduleRow(*row).stored().shown
            self._shown = now
            self._was_paused |= now.paused
            if before and before.next and now.next and before.next < now.next and now.overlap != "skip":
                accounted = before.next in now.queued or nominal(before.next) in (now.error or "")
                require(accounted, FIRING, NAME, f"its firing of {nominal(before.next)} is passed over")
            for time in set(before.queued if before else ()) - set(now.queued):
                require(now.paused or time in self._fired, FIRING, NAME, f"its firing of {nominal(time)} is lost")

    def on_created(self, story):
        if story.forked or schedules.SCHEDULED_AT not in (inputs := story.value(story.created.inputs)):
            return
        run, time = story.run, story.value(inputs[schedules.SCHEDULED_AT]).timestamp()
        self.note_clocks()
        require(time <= self._latest, FIRING, run, "it fires early")
        require(time not in self._fired, FIRING, run, f"{self._fired.get(time)} is of the same firing")
        # A pause empties the queue, so the schedule may never note a run that was being started just then.
        if self._wanted.overlap != "allow" and not self._was_paused:
            earlier = (self.sim.promises.stories[other] for other in self._fired.values())
            busy = [other.run for other in earlier if not other.has_ended]
            require(not busy, FIRING, run, f"it overlaps {busy}")
        self._fired[time] = run
        self.sim.seen["firing"] += 1
