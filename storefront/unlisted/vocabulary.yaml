# The words of street text that do not identify a shop, by class. Case and accents are ignored.
# Refit the networks after a change: python -m tools.training.shop_name_scorer

# Kinds of business, and what they sell. They may be part of a name, but are no name by themselves.
trade: >-
  pharmacy pharmacies pharmacist pharmacists pharmacie pharmacien pharmacienne parapharmacie pharma pharmaceutical farmacia
  parafarmacia farmacie farmacija farmasi apotheke apotheek apothecary apotek apoteka apteka aptieka apteekki lekarna ljekarna
  patika gyogyszertar eczane eczanesi drogaria drogerie drogueria botica chemist chemists drug drugs drugstore dispensary rx
  medical medicals medicine clinic clinica hospital surgery dental dentist optical optician opticians optique
  optica optik health healthcare wellness veterinary vet
  hotel hotels hostel hostal motel inn resort suites lodge guesthouse pension albergo apartments
  restaurant restaurants restaurante ristorante restoran restauracja restaurace ravintola gasthaus gasthof trattoria osteria
  pizzeria taqueria brasserie bistro bistrot cafe caffe cafeteria coffee espresso kaffee tea teahouse tearoom bar bars pub tavern
  taverna cantina lounge grill grille diner eatery kitchen cuisine canteen buffet steakhouse steak steaks seafood bbq barbecue
  pizza pizzas pasta burger burgers hamburgers sushi ramen noodle noodles kebab kebabs chicken fish chips tacos tapas sandwich
  sandwiches subs salads donuts cakes desserts icecream gelato gelateria juice takeaway takeout catering dining food foods
  bakery boulangerie patisserie backerei konditorei panaderia pasteleria pasticceria padaria deli delicatessen butcher
  butchers boucherie metzgerei carniceria brewery brewing beer wine wines liquor liquors spirits cocktails
  italian chinese indian thai japanese mexican vietnamese korean greek turkish lebanese mediterranean asian halal vegan vegetarian
  shop shops shoppe store stores market markets mart minimarket supermarket supermarche supermarkt supermercado supermercato
  hypermarket grocery groceries grocer convenience outlet mall boutique tienda loja magasin kiosk tabac tabacchi tobacco vape
  newsagent books bookshop bookstore librairie libreria florist flowers gift gifts souvenirs toys jewellery jewelry jewellers
  jewelers bijouterie fashion clothing clothes apparel shoes footwear accessories furniture antiques hardware electronics mobile
  phones cosmetics beauty salon coiffure coiffeur friseur peluqueria barber barbers barbershop hair hairdresser nails spa massage
  tattoo laundry laundromat launderette cleaners gym fitness studio bank banco banque insurance realty travel garage repair repairs
  wholesale retail compounding barista gyros stand room rooms service services center centre company co ltd llc inc gmbh
  аптека магазин кафе ресторан бар продукты гостиница отель банк салон цветы супермаркет столовая пекарня одежда обувь
  стоматология парикмахерская φαρμακειο φapmakeio
  大药房 大藥房 药房 藥房 药店 藥店 藥局 薬局 医药 酒店 宾馆 旅馆 饭店 飯店 餐厅 餐廳 餐饮 酒家 超市 便利店 商店 银行 咖啡 火锅 小吃
  面馆 烧烤 美容 美发 有限公司 专卖店 旗舰店 ホテル カフェ レストラン

# Opening hours, offers, instructions and contact details. These lower a score strongly, so omit the words that
# are frequent in names, such as "zone" and "stop".
notice: >-
  open opened opening opens closed closing close hours hour hrs daily everyday today tonight now soon coming late am pm
  monday tuesday wednesday thursday friday saturday sunday mon tue tues wed thu thur thurs fri weekdays weekend days week
  sale sales off offer offers discount discounts deal deals clearance save savings free price prices buy get only special specials
  promo promotion percent half arrivals available here all every everything must
  welcome thank thanks you please entrance entry enter exit push pull parking toilet toilets restroom restrooms wc
  caution warning danger notice private emergency prohibited smoking allowed keep slow ahead
  drive thru through pickup pick drop delivery deliveries order orders online call tel phone fax email visit follow apply ask
  hiring lease leasing rent let sold vacancy vacancies reception information checkout cashier counter atm wifi lottery
  menu breakfast brunch lunch dinner drinks served serving prescription prescriptions vaccine vaccines vaccination
  vaccinations flu shots covid testing since est estd established www com http https
  soldes ouvert ferme entree sortie bienvenue rebajas oferta ofertas abierto cerrado entrada salida horario horas bienvenidos
  saldi aperto chiuso ingresso uscita angebot rabatt geoffnet geschlossen eingang ausgang willkommen offnungszeiten
  conference counselling consultation security staff
  logo name signboard mockup template lorem ipsum sample text
  вход выход открыто закрыто скидки скидка распродажа аренда акция часа круглосуточно
  欢迎光临 营业中 营业时间 出口 入口 电话 热线 加盟 招聘 优惠 特价 停车 小时

# Words that mark a street sign or an address.
street: >-
  street st road rd avenue ave av boulevard blvd lane ln highway hwy rue calle avenida rua strasse straat улица ул проспект

# The marks of stock photo agencies.
watermark: >-
  alamy shutterstock dreamstime istock istockphoto getty gettyimages depositphotos adobestock 123rf bigstock canstock
  canstockphoto fotolia freepik vecteezy vectorstock pixta pngtree pikbest lovepik pond5 colourbox agefotostock stockphoto
  megapixl featurepics storyblocks envato unsplash pexels pixabay flickr tripadvisor wikimedia copyright
  视觉中国 图虫 昵图网 摄图网 千图网 大众点评

# Words that accompany a watermark, and are ordinary elsewhere.
credit: stock photo photos image images id credit adobe editorial royalty

# Articles, prepositions and conjunctions.
function: >-
  the a an and & of for to in on at by with from or our your my we is are it up out no not this
  le la les de du des et el los las del y il di da e der die das und
