"""The demo grammar's words. A pair is written `singular/plural` where adding an s is not enough."""

PEOPLE = """
actor architect artist astronomer baker banker barber butcher captain carpenter cashier child/children clerk
cook dancer dentist doctor driver editor electrician engineer explorer farmer fisherman/fishermen florist
gardener guard guide inspector inventor jeweller judge lawyer librarian man/men mechanic merchant miner
musician neighbour nurse officer painter pilot plumber poet potter sailor singer student tailor teacher
tourist waiter weaver woman/women writer
"""

THINGS = """
anchor apron armchair barrel basket bell bench/benches bicycle blanket boat book bottle bowl box/boxes
brush/brushes bucket cabinet camera candle carpet cart chair clock coat cup curtain desk door drum easel
engine envelope fence flag flute guitar hammer hat helmet jacket kettle kite knife/knives ladder lamp lantern
map mirror oven piano picture plate radio rope saddle shelf/shelves spoon table telescope tent trumpet
umbrella vase violin wagon watch/watches wheel window
"""

# Plural form first, as in the dictionary; then the form for one person.
ACTIONS = """
borrow bring build buy carry/carries check choose clean collect cover decorate deliver describe design draw
examine fetch/fetches find fix/fixes hide hold inspect keep lift make measure move order pack paint
polish/polishes pull push/pushes repair return sell share sketch/sketches store study/studies test
wash/washes weigh wrap
"""

DOINGS = """
dance eat hum jump laugh listen paint play read rest run sing sit sleep speak stand swim talk wait walk
wander whistle work write
"""

PLACES = """
airport bakery barn beach bridge castle chapel farm forest fountain garden harbour hospital hotel lake library
lighthouse market mill museum orchard park river school square stable station theatre tower village workshop
"""

PREPOSITIONS = "at behind beside near outside"
TIMES = "morning afternoon evening night week Monday Tuesday Wednesday Thursday Friday Saturday Sunday"
NUMBERS = "two three four five six seven eight nine ten twelve"
PERSON_TRAITS = "busy elderly local new old quiet retired serious short tall young"
THING_TRAITS = """
ancient black blue brown empty enormous green grey heavy large narrow old orange oval purple red round small
square white wide wooden yellow
"""

OPINIONS = {
    "positive": {
        "FEELING": "admire adore appreciate cherish/cherishes enjoy like love praise recommend value",
        "QUALITY": "beautiful charming delightful elegant excellent fine lovely perfect splendid sturdy superb",
        "MANNER": "beautifully calmly carefully cheerfully eagerly gladly gracefully happily proudly skilfully",
    },
    "negative": {
        "FEELING": "avoid criticise despise detest dislike distrust dread hate mock reject",
        "QUALITY": "awful broken dirty dreadful faulty flimsy horrible rotten shabby ugly useless",
        "MANNER": "angrily badly bitterly carelessly clumsily gloomily grumpily nervously rudely sadly",
    },
}
