"""Business calendars: which days are working days, and why the others are not."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from functools import cached_property, lru_cache

from pipelines.errors import InvalidInputError

# In the order of `date.weekday()`, which is how a calendar numbers its weekend.
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
# The `holidays` library knows nothing later, so later days would all pass for working days.
LAST_KNOWN_DAY = date(2100, 12, 31)


@dataclass(frozen=True)
class Calendar:
    """`working_days` win over everything else; `holidays` add to those of the country or market."""

    name: str
    country: str = ""
    subdivision: str = ""
    market: str = ""
    weekend: tuple[int, ...] = (5, 6)
    holidays: tuple[date, ...] = ()
    working_days: tuple[date, ...] = ()

    def is_working(self, day: date) -> bool:
        if day in self._own:
            return self._own[day]
        return day.weekday() not in self.weekend and day not in self._public(day.year)

    def get_non_working_reason(self, day: date) -> str:
        """The holiday's or the weekday's name, or nothing for a working day."""
        if self.is_working(day):
            return ""
        if name := self._public(day.year).get(day):
            return name
        return f"a holiday in {self.name}" if day in self._own else WEEKDAYS[day.weekday()]

    def validate(self) -> None:
        if not set(self.weekend) <= set(range(7)):
            raise InvalidInputError("Weekend days are numbered from 0 (Monday) to 6 (Sunday).", "weekend")
        if len(set(self.weekend)) == 7:
            raise InvalidInputError("The weekend cannot be the whole week.", "weekend")
        if self.subdivision and not self.country:
            raise InvalidInputError(f"The subdivision {self.subdivision!r} needs its country.", "country")
        if both := set(self.holidays) & set(self.working_days):
            raise InvalidInputError(f"{min(both)} is listed both as a holiday and as a working day.", "working_days")
        self._public(2025)  # Any year would do: looking one up checks the names.

    @cached_property
    def _own(self) -> dict[date, bool]:
        return dict.fromkeys(self.holidays, False) | dict.fromkeys(self.working_days, True)

    def _public(self, year: int) -> Mapping[date, str]:
        return _public_holidays(self.country, self.subdivision, self.market, year)


MONDAY_TO_FRIDAY = Calendar("Monday to Friday")


@lru_cache(maxsize=4096)
def _public_holidays(country: str, subdivision: str, market: str, year: int) -> Mapping[date, str]:
    if not (country or market):
        return {}
    import holidays

    found: dict[date, str] = {}
    # The language is fixed, because the library would otherwise follow each machine's locale.
    if market:
        code = market.strip().upper()
        if code not in _markets():
            raise InvalidInputError(f"{market!r} is not a known market. Choose from {', '.join(_markets())}.", "market")
        found |= holidays.financial_holidays(code, years=year, language="en_US")
    if country:
        code = resolve_country_code(country)
        region = resolve_subdivision_code(code, subdivision) if subdivision else None
        found |= holidays.country_holidays(code, subdiv=region, years=year, language="en_US")
    return found


def _markets() -> list[str]:
    from holidays.registry import FINANCIAL

    return sorted(code for _, *codes in FINANCIAL.values() for code in codes)


def resolve_country_code(country: str) -> str:
    # The registry names every country without importing them all, as `list_supported_countries` would.
    from holidays.registry import COUNTRIES

    wanted = country.replace(" ", "").lower()
    for names in COUNTRIES.values():
        if wanted in map(str.lower, names):
            return names[1]
    raise InvalidInputError(f"{country!r} is not a known country. Use its ISO code, such as US or DE.", "country")


def resolve_subdivision_code(country: str, subdivision: str) -> str:
    import holidays

    entity = holidays.country_holidays(country)
    codes = {code: code for code in entity.subdivisions} | dict(entity.subdivisions_aliases)
    for name, code in codes.items():
        if name.lower() == subdivision.strip().lower():
            return code
    choices = f"Choose from {', '.join(entity.subdivisions)}." if entity.subdivisions else "It has none."
    raise InvalidInputError(f"{subdivision!r} is not a subdivision of {country}. {choices}", "subdivision")
