"""Tables of boxes, as tools write them and as spreadsheets save them."""

import pytest

from detector.errors import UserError
from tests.datasets.sets import CAT, boxes_of, picture, read, stems_of, voc_files

HEADER = "filename,width,height,class,xmin,ymin,xmax,ymax\n"
TABLE = HEADER + "a.jpg,100,50,cat,10,5,50,25\n"


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height\ncat,10,5,40,20,a.jpg,100,50",
        ",image_path,class_id,class_name,x1,y1,x2,y2\n0,C:\\pets\\a.jpg,7,cat,10.0,5.0,50.0,25.0",
        "name,label,left,top,width,height\na,cat,10,5,40,20",
        "image,label,x0,y0,x1,y1,width,height\na.jpg,cat,10,5,50,25,100,50",
        "image,label,x1,y1,x2,y2,x3,y3,x4,y4\na.jpg,cat,10,20,45,5,50,10,15,25",
        "image,label,x_center,y_center,width,height\na.jpg,cat,0.3,0.3,0.4,0.4",
        "\ufeff" + TABLE.replace("\n", "\r\n") + ",,,,,,,\r\n" + HEADER,
        "sep=;\nMy pets;;\n\nFile Name;Class;X Min (px);Y Min;X Max;Y Max;\na.jpg;cat;10,0;5,000;50;2,5E+01;",
        TABLE.replace(",", "\t"),
        '"filename", "class", "xmin", "ymin", "xmax", "ymax"\r"a.jpg", " cat ", "10,00", "5", "50", "25"',
    ],
)
def test_spellings(tmp_path, capsys, text):
    assert boxes_of(read(tmp_path, {"a.jpg": None, "labels.csv": text})) == {"a": CAT}
    assert "Warning" not in capsys.readouterr().out


@pytest.mark.parametrize(
    "row", ['a.png,cat,"1,010.0",5,"1,050",25', "a.png;cat;1.010,0;5;1.050;25", "a.png;cat;1 010;5;1 050;25"]
)
def test_thousands_separators(tmp_path, row):
    header = "image,class,xmin,ymin,xmax,ymax\n".replace(",", row[5])
    files = {"a.png": picture((1100, 50), kind="PNG"), "labels.csv": header + row}
    assert boxes_of(read(tmp_path, files)) == {"a": [("cat", 1010, 5, 1050, 25)]}


def test_open_images(tmp_path):
    header = "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsOccluded,IsGroupOf\n"
    row = "{},xclick,/m/{},1,0.1,0.5,0.1,0.5,0,{}\n"
    files = {
        "train/a.jpg": None,
        "validation/b.jpg": None,
        "oidv6-train-annotations-bbox.csv": header + row.format("a", "01", 0) + row.format("absent", "02", 0),
        "validation-annotations-bbox.csv": header + row.format("b", "01", 1),
        "class-descriptions-boxable.csv": "/m/01,cat\n/m/02,dog\n",
    }
    dataset = read(tmp_path, files)
    assert (boxes_of(dataset), dataset.classes) == ({"a": CAT, "b": CAT}, ("cat",))
    assert (stems_of(dataset), dataset.splits["val"].ignore.tolist()) == ({"train": "a", "val": "b"}, [True])


def test_blank_rows_bad_rows_and_unlisted_images(tmp_path, capsys):
    rows = (
        "b.jpg,100,50,,,,,\nc.jpg,100,50,cat,10,#REF!,50,25\na.jpg,100,50,cat,1,1,inf,9\na.jpg,100,50,cat,10,5,50,25\n"
        + TABLE
    )
    files = dict.fromkeys(["a.jpg", "b.jpg", "c.jpg", "d.jpg"]) | {"labels.csv": TABLE + rows}
    assert boxes_of(read(tmp_path, files)) == {"a": CAT, "b": []}
    assert "labels.csv line 4, labels.csv line 5" in capsys.readouterr().out
    assert boxes_of(read(tmp_path, files, unlabelled="background")) == {"a": CAT, "b": [], "d": []}


def test_a_column_may_give_the_split_and_one_class_needs_no_column(tmp_path):
    text = "image,split,xmin,ymin,xmax,ymax\na.jpg,train,10,5,50,25\nb.jpg,valid,10,5,50,25"
    dataset = read(tmp_path, {"a.jpg": None, "b.jpg": None, "boxes.csv": text})
    assert (stems_of(dataset), dataset.classes) == ({"train": "a", "val": "b"}, ("object",))


def test_a_table_of_a_model_s_results_is_no_rival_to_the_labels(tmp_path, capsys):
    results = "image,class,score,x1,y1,x2,y2\na.jpg,dog,0.9,1,1,9,9"
    assert boxes_of(read(tmp_path, voc_files("a") | {"scored/suspects.csv": results})) == {"a": CAT}
    assert "Warning" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('image_id,bbox\na,"[3, 4, 20, 30]"', "does not say how"),
        ("image,class,x,y,width,height\na.jpg,cat,10,5,40,20", "does not say how"),
        ("cat,10,5,40,20,a.jpg,100,50", "no header"),
        ("image,kind,xmin,ymin,xmax,ymax\na.jpg,cat,10,5,50,25", "If kind holds the classes"),
        ("image,class,class,xmin,ymin,xmax,ymax\na.jpg,cat,dog,10,5,50,25", "several columns called class"),
        ("image;class;xmin;ymin;xmax;ymax\na.jpg;cat;1.010;5;50;25", r"line 2 has 1\.010"),
        (HEADER + "a.jpg,100,50,cat,10,5,5,50,25", "line 2 has more cells"),
        (TABLE + 'a.jpg,100,50,"cat,10,5,50,25\n', "damaged at line 3"),
        (TABLE.encode("utf-16"), "UTF-8"),
    ],
)
def test_refusals_name_the_table(tmp_path, content, message):
    with pytest.raises(UserError, match=rf"labels\.csv.*{message}"):
        read(tmp_path, {"a.jpg": None, "labels.csv": content})
