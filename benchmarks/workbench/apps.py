"""The office's six applications. Each public method is a tool, and its docstring is what a model reads."""

from collections.abc import Callable, Iterable
from datetime import date, datetime, timedelta
from statistics import fmean
from typing import Any, Literal, cast

from pydantic import PositiveInt, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from benchmarks.workbench.tables import Row, Tables
from planray import ToolError

NOW = "2023-11-30 00:00:00"
PAGE = 5

ListName = Literal["Backlog", "In Progress", "In Review", "Completed"]
Board = Literal["Front end", "Back end", "Design"]
Status = Literal["Lead", "Qualified", "Proposal", "Won", "Lost"]
Product = Literal["Software", "Hardware", "Services", "Consulting", "Training"]
TrafficSource = Literal["direct", "referral", "search engine", "social media"]
Metric = Literal[
    "total_visits",
    "session_duration_seconds",
    "user_engaged",
    "visits_direct",
    "visits_referral",
    "visits_search_engine",
    "visits_social_media",
]
CustomerField = Literal[
    "customer_name",
    "assigned_to_email",
    "customer_email",
    "customer_phone",
    "last_contact_date",
    "product_interest",
    "status",
    "follow_up_by",
    "notes",
]

_CELL_TYPES: dict[str, Any] = {
    "list_name": ListName,
    "board": Board,
    "status": Status,
    "product_interest": Product,
    "duration": PositiveInt,
    "event_start": datetime,
    "due_date": date,
    "last_contact_date": date,
    "follow_up_by": date,
}


class Message(TypedDict):
    email_id: str
    folder: Literal["inbox", "outbox"]
    correspondent: str
    subject: str
    sent_datetime: str
    body: str


class Event(TypedDict):
    event_id: str
    event_name: str
    participant_email: str
    event_start: str
    duration: int


class Task(TypedDict):
    task_id: str
    task_name: str
    assigned_to_email: str
    list_name: str
    due_date: str
    board: str


class Customer(TypedDict):
    customer_id: str
    assigned_to_email: str
    customer_name: str
    customer_email: str
    customer_phone: str
    last_contact_date: str
    product_interest: str
    status: str
    follow_up_by: str
    notes: str


class Visit(TypedDict):
    date_of_visit: str
    page_views: int
    session_duration_seconds: int
    traffic_source: str
    user_engaged: bool


class App:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables


class Email(App):
    def search_emails(
        self, query: str = "", date_min: date | None = None, date_max: date | None = None
    ) -> list[Message]:
        """The newest 5 emails, newest first, with every word of the query in their subject, body or correspondent
        (the address of the sender, or in the outbox the recipient). Dates are inclusive. sent_datetime is
        YYYY-MM-DD HH:MM:SS."""
        found = [
            row
            for row in self._tables["emails"].rows.values()
            if _has_words(query, row["subject"], row["body"], row["correspondent"])
            and _within(row["sent_datetime"][:10], date_min, date_max)
        ]
        return cast(list[Message], sorted(found, key=lambda row: row["sent_datetime"], reverse=True)[:PAGE])

    def get_email_information_by_id(self, email_id: str) -> Message:
        """One email."""
        return cast(Message, self._tables["emails"].get(email_id))

    def send_email(self, recipient: str, subject: str, body: str) -> str:
        """Send a new email to an address. Returns its id."""
        cells = {"correspondent": _address(recipient), "subject": subject, "sent_datetime": NOW, "body": body}
        return self._tables["emails"].add(folder="outbox", **cells)

    def forward_email(self, email_id: str, recipient: str) -> str:
        """Forward an email to an address. Returns the new email's id."""
        email = self.get_email_information_by_id(email_id)
        return self.send_email(recipient, f"FW: {email['subject']}", email["body"])

    def reply_email(self, email_id: str, body: str) -> str:
        """Reply to an email. Returns the reply's id."""
        email = self.get_email_information_by_id(email_id)
        return self.send_email(email["correspondent"], f"RE: {email['subject']}", body)

    def delete_email(self, email_id: str) -> str:
        """Delete an email. Returns its id."""
        return self._tables["emails"].delete(email_id)


class Calendar(App):
    def search_events(
        self, query: str = "", time_min: datetime | None = None, time_max: datetime | None = None
    ) -> list[Event]:
        """The earliest 5 of the user's events, earliest first, with every word of the query in their name or
        participant's address, that start within the times, inclusive. Times and event_start are
        YYYY-MM-DD HH:MM:SS; duration is in minutes."""
        found = [
            row
            for row in self._tables["events"].rows.values()
            if _has_words(query, row["event_name"], row["participant_email"])
            and _within(row["event_start"], time_min, time_max)
        ]
        found.sort(key=lambda row: row["event_start"])
        return [self.get_event_information_by_id(row["event_id"]) for row in found[:PAGE]]

    def get_event_information_by_id(self, event_id: str) -> Event:
        """One event."""
        row = self._tables["events"].get(event_id)
        return cast(Event, row | {"duration": int(row["duration"])})

    def create_event(
        self, event_name: str, participant_email: str, event_start: datetime, duration: PositiveInt
    ) -> str:
        """Book a meeting of `duration` minutes. Returns its id."""
        return self._tables["events"].add(
            event_name=event_name,
            participant_email=_address(participant_email),
            event_start=_cell(event_start),
            duration=duration,
        )

    def update_event(
        self,
        event_id: str,
        field: Literal["event_name", "participant_email", "event_start", "duration"],
        new_value: str,
    ) -> str:
        """Set one field of an event. Returns its id."""
        return self._tables["events"].update(event_id, field, _fitted(field, new_value))

    def delete_event(self, event_id: str) -> str:
        """Cancel an event. Returns its id."""
        return self._tables["events"].delete(event_id)


class ProjectManagement(App):
    def search_tasks(
        self,
        task_name: str | None = None,
        assigned_to_email: str | None = None,
        list_name: ListName | None = None,
        due_date: date | None = None,
        board: Board | None = None,
    ) -> list[Task]:
        """All tasks that fit every filter given. Text matches any part of the field, in any case. due_date is
        YYYY-MM-DD."""
        filters = {"task_name": task_name, "assigned_to_email": assigned_to_email, "list_name": list_name}
        return cast(
            list[Task], _filtered(self._tables["tasks"].rows.values(), due_date=due_date, board=board, **filters)
        )

    def get_task_information_by_id(self, task_id: str) -> Task:
        """One task."""
        return cast(Task, self._tables["tasks"].get(task_id))

    def create_task(
        self, task_name: str, assigned_to_email: str, list_name: ListName, due_date: date, board: Board
    ) -> str:
        """Add a task. Returns its id."""
        return self._tables["tasks"].add(
            task_name=task_name,
            assigned_to_email=_address(assigned_to_email),
            list_name=list_name,
            due_date=due_date,
            board=board,
        )

    def update_task(
        self,
        task_id: str,
        field: Literal["task_name", "assigned_to_email", "list_name", "due_date", "board"],
        new_value: str,
    ) -> str:
        """Set one field of a task. Returns its id."""
        return self._tables["tasks"].update(task_id, field, _fitted(field, new_value))

    def delete_task(self, task_id: str) -> str:
        """Delete a task. Returns its id."""
        return self._tables["tasks"].delete(task_id)


class CustomerRelationshipManager(App):
    def search_customers(
        self,
        customer_name: str | None = None,
        customer_email: str | None = None,
        product_interest: Product | None = None,
        status: Status | None = None,
        assigned_to_email: str | None = None,
        last_contact_date_min: date | None = None,
        last_contact_date_max: date | None = None,
        follow_up_by_min: date | None = None,
        follow_up_by_max: date | None = None,
    ) -> list[Customer]:
        """At most 5 customers that fit every filter given, most recently contacted first; there may be more. Text
        matches any part of the field, in any case. Dates are YYYY-MM-DD, inclusive."""
        fitting = _filtered(
            self._tables["customers"].rows.values(),
            customer_name=customer_name,
            customer_email=customer_email,
            product_interest=product_interest,
            status=status,
            assigned_to_email=assigned_to_email,
        )
        found = [
            row
            for row in fitting
            if _within(row["last_contact_date"], last_contact_date_min, last_contact_date_max)
            and _within(row["follow_up_by"], follow_up_by_min, follow_up_by_max)
        ]
        return cast(list[Customer], sorted(found, key=lambda row: row["last_contact_date"], reverse=True)[:PAGE])

    def add_customer(
        self,
        customer_name: str,
        assigned_to_email: str,
        status: Status,
        customer_email: str | None = None,
        customer_phone: str | None = None,
        last_contact_date: date | None = None,
        product_interest: Product | None = None,
        follow_up_by: date | None = None,
        notes: str | None = None,
    ) -> str:
        """Add a customer. Returns its id."""
        return self._tables["customers"].add(
            assigned_to_email=_address(assigned_to_email),
            customer_name=customer_name,
            customer_email=customer_email,
            customer_phone=customer_phone,
            last_contact_date=last_contact_date,
            product_interest=product_interest,
            status=status,
            follow_up_by=follow_up_by,
            notes=notes,
        )

    def update_customer(self, customer_id: str, field: CustomerField, new_value: str) -> str:
        """Set one field of a customer. Returns its id."""
        return self._tables["customers"].update(customer_id, field, _fitted(field, new_value))

    def delete_customer(self, customer_id: str) -> str:
        """Delete a customer. Returns its id."""
        return self._tables["customers"].delete(customer_id)


class Analytics(App):
    def total_visits_count(self, time_min: date, time_max: date) -> dict[str, int]:
        """Visits to the web site for each day (YYYY-MM-DD), in order, inclusive. The data ends yesterday."""
        return self._daily(time_min, time_max, len)

    def engaged_users_count(self, time_min: date, time_max: date) -> dict[str, int]:
        """Engaged users for each day (YYYY-MM-DD), in order, inclusive."""
        return self._daily(time_min, time_max, lambda rows: sum(row["user_engaged"] == "True" for row in rows))

    def traffic_source_count(self, time_min: date, time_max: date, traffic_source: TrafficSource) -> dict[str, int]:
        """Visits from one source for each day (YYYY-MM-DD), in order, inclusive."""
        return self._daily(
            time_min, time_max, lambda rows: sum(row["traffic_source"] == traffic_source for row in rows)
        )

    def get_average_session_duration(self, time_min: date, time_max: date) -> dict[str, float]:
        """The mean length of a session, in seconds, for each day (YYYY-MM-DD), in order, inclusive."""
        return self._daily(
            time_min,
            time_max,
            lambda rows: round(fmean([int(row["session_duration_seconds"]) for row in rows] or [0]), 2),
        )

    def get_visitor_information_by_id(self, visitor_id: str) -> list[Visit]:
        """One visitor's visits."""
        visits = [row for row in self._tables.visits if row["visitor_id"] == visitor_id]
        return TypeAdapter(list[Visit]).validate_python(visits)

    def create_plot(
        self,
        time_min: date,
        time_max: date,
        value_to_plot: Metric,
        plot_type: Literal["bar", "line", "scatter", "histogram"],
    ) -> str:
        """Plot one value from the first day to the last, inclusive. The data ends yesterday. Returns the plot's id."""
        return self._tables["plots"].add(time_min=time_min, time_max=time_max, value=value_to_plot, type=plot_type)

    def _daily(self, first: date, last: date, measure: Callable[[list[Row]], Any]) -> dict[str, Any]:
        days: dict[str, list[Row]] = {}
        for row in self._tables.visits:
            days.setdefault(row["date_of_visit"], []).append(row)
        first, last = max(first, date.fromisoformat(min(days))), min(last, date.fromisoformat(max(days)))
        wanted = [str(first + timedelta(days=offset)) for offset in range((last - first).days + 1)]
        return {day: measure(days.get(day, [])) for day in wanted}


class CompanyDirectory(App):
    def find_email_address(self, name: str) -> list[str]:
        """The addresses of the colleagues with this first name, last name or both."""
        return [
            address
            for address in self._tables.addresses
            if set(name.lower().split()) <= set(address.partition("@")[0].split(".")) | {address}
        ]


APPS: dict[str, type[App]] = {
    "email": Email,
    "calendar": Calendar,
    "project_management": ProjectManagement,
    "customer_relationship_manager": CustomerRelationshipManager,
    "analytics": Analytics,
    "company_directory": CompanyDirectory,
}


def _cell(value: object) -> str:
    return f"{value:%Y-%m-%d %H:%M:%S}" if isinstance(value, datetime) else str(value)


def _has_words(query: str, *cells: str) -> bool:
    text = " ".join(cells).lower()
    return all(word in text for word in query.lower().split())


def _within(cell: str, low: date | None, high: date | None) -> bool:
    return (low is None or cell >= _cell(low)) and (high is None or cell <= _cell(high))


def _filtered(rows: Iterable[Row], **filters: object) -> list[Row]:
    given = {name: str(value).lower() for name, value in filters.items() if value is not None}
    return [row for row in rows if all(value in row[name].lower() for name, value in given.items())]


def _address(text: str) -> str:
    if "@" not in text:
        raise ToolError(f"{text!r} is not an email address")
    return text


def _fitted(field: str, value: str) -> str:
    if field.endswith("_email"):
        return _address(value)
    try:
        return _cell(TypeAdapter(_CELL_TYPES.get(field, str)).validate_python(value))
    except ValidationError as error:
        raise ToolError(f"{field}: {error.errors()[0]['msg']}") from None
