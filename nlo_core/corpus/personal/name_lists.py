"""Given names, surnames and words that are no names, from the lists that Faker keeps for about sixty locales."""

import calendar
import importlib
import pkgutil
from dataclasses import dataclass
from functools import cache


@dataclass(frozen=True)
class NameLists:
    """Public lists, which owe nothing to any corpus. Their words are in lower case."""

    given: frozenset[str]
    surnames: frozenset[str]
    ordinary: frozenset[str]
    """Common English words, and the names of places, currencies, months and days. Some are people's names too."""


@cache
def name_lists() -> NameLists:
    from faker.providers import address, currency, date_time, lorem, person  # a served model lacks it

    def provider(package: object, locale: str) -> type:
        found: type = importlib.import_module(f"{vars(package)['__name__']}.{locale}").Provider
        return found

    given, surnames = set[str](), set[str]()
    for locale in pkgutil.iter_modules(person.__path__):
        for field, names in vars(provider(person, locale.name)).items():
            if isinstance(names, tuple | list | dict) and ("first_" in field or "last_" in field):
                (given if "first_" in field else surnames).update(name.lower() for name in names if type(name) is str)
    others = [*vars(address.Provider)["countries"], *(name for _, name in vars(currency.Provider)["currencies"])]
    others += [f"{country.capital} {country.continent}" for country in vars(date_time.Provider)["countries"]]
    places = (word for name in others for word in name.split())
    english = vars(provider(lorem, "en_US"))
    words = [*english["word_list"], *(word for part in english["parts_of_speech"].values() for word in part)]
    ordinary = frozenset(word.lower() for word in (*words, *places, *calendar.month_name, *calendar.day_name))
    return NameLists(frozenset(given), frozenset(surnames), ordinary)
